"""Passing records that come at the right time, and still prove nothing."""

from datetime import timedelta

from qualify.model.findings import Action
from qualify.model.record import Source
from tests.gate.test_racks import HOSTS, Site
from tests.support.records import make_record


def test_a_replayed_racks_record_does_not_clear_a_domain_that_failed(tmp_path):
    site = Site(tmp_path / "gate.db")
    site.run(failing="switch4/asic1")
    site.gate.repair(HOSTS, Action.REPLACE, "switch4")
    elsewhere = Site(tmp_path / "other.db")
    elsewhere.now = site.now
    record, replayed, site.now = elsewhere.run(), {"source": Source.REPLAY}, elsewhere.now
    hosts = tuple(own.model_copy(update=replayed) for own in record.hosts)
    site.gate.submit([record.model_copy(update={**replayed, "hosts": hosts})])
    assert site.waiting() == ["rack"] * len(HOSTS)


def test_a_pass_of_a_gpu_that_has_since_gone_releases_nothing_even_if_it_began_after_the_change(bench):
    swapped = {"plan": "health", "uuids": ("GPU-a", "GPU-new")}
    bench.qualified().submit(bench.run(**swapped))
    late = make_record(bench.tick())
    bench.tick(timedelta(hours=5))
    bench.submit(bench.run(**swapped))
    bench.submit(late)
    assert "other parts" in bench.release()
