"""Writing a report, and reading it in the browser."""

from tests.support.fleets import command

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>"\'{{7*7}}'


def report(out, *arguments):
    command("report", *arguments, "--out", out)
    return out


def text_of(page, selector="body"):
    """What shows, without what is folded away."""
    return " ".join(page.locator(selector).first.inner_text().split())


def column(page, table, number):
    return page.locator(f"{table} > tbody > tr > :nth-child({number})").all_inner_texts()


def in_order(text, *pieces):
    position = 0
    for piece in pieces:
        assert piece in text[position:], (piece, text[position : position + 300])
        position = text.index(piece, position)
    return True


def fits_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= 375
