// Lets g++ build the kernels. Memory goes through load128 and store128, where a test can plant a fault.
// The threads of a kernel over memory run one after another; those of a kernel with a tally, as fibers (cpu_sm.h).
#include <type_traits>
#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Index {
    unsigned x;
};
static Index threadIdx, blockIdx, gridDim;

struct Vec;
Vec load128(const Vec* address);
void store128(Vec* address, Vec value);
unsigned long long reread64(const unsigned long long* address);

inline unsigned long long atomicAdd(unsigned long long* address, unsigned long long value) {
    return std::exchange(*address, *address + value);
}

#include "common.cuh"

// Word addresses. A null one is no fault.
struct Faults {
    u64 *stuck, stuck_mask, stuck_bits;  // these bits always read the same
    u64 *alias, *aliased;                // `alias` reaches the cell of `aliased`
    u64 *aggressor, *victim;             // a rise of the aggressor's bit 0 sets the victim's
    u64* glitch;                         // the next read of this word, and only that, is wrong in bit 0
    u64 bad_unit, bad_sm;                // a `Unit` of this SM flips a bit of its results
    u64 cosines_stray;                   // on every SM alike
    u64 idle_sms;                        // so many SMs are given no block
};
extern "C" {
Faults faults;
}

static u64 read_word(const u64* address) {
    if (address == faults.glitch) return *std::exchange(faults.glitch, nullptr) ^ 1;
    u64 value = *(address == faults.alias ? faults.aliased : address);
    return address == faults.stuck ? (value & ~faults.stuck_mask) | faults.stuck_bits : value;
}

static void write_word(u64* address, u64 value) {
    if (address == faults.aggressor && ~*address & value & 1) *faults.victim |= 1;
    *(address == faults.alias ? faults.aliased : address) = value;
}

Vec load128(const Vec* address) {
    return {read_word(&address->lo), read_word(&address->hi)};
}

void store128(Vec* address, Vec value) {
    write_word(&address->lo, value.lo);
    write_word(&address->hi, value.hi);
}

u64 reread64(const u64* address) {
    return read_word(address);
}

#include "cpu_sm.h"

template <class... Parameters, std::size_t... I>
void call(void (*kernel)(Parameters...), const u64* arguments, std::index_sequence<I...>) {
    kernel((Parameters)arguments[I]...);
}

template <class... Parameters>
int launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, const u64* arguments, unsigned count) {
    static_assert(((sizeof(Parameters) == 8) && ...), "the host passes every argument as 64 bits");
    if (count != sizeof...(Parameters) || threads != THREADS) return 1;
    gridDim.x = blocks;
    auto thread = [&] { call(kernel, arguments, std::index_sequence_for<Parameters...>{}); };
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        if ((std::is_same_v<Parameters, Row*> || ...)) run_as_fibers(thread);
        else for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) thread();
    }
    return 0;
}

#define EXPORT(kernel)                                                                                      \
    extern "C" int launch_##kernel(unsigned blocks, unsigned threads, const u64* arguments, unsigned count) { \
        return launch(kernel, blocks, threads, arguments, count);                                           \
    }
