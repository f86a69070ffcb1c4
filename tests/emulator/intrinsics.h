/* What nvcc gives device code, for g++. */
#ifndef MGI_TESTS_EMULATOR_INTRINSICS_H
#define MGI_TESTS_EMULATOR_INTRINSICS_H

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): CUDA sets the names
// NOLINTBEGIN(readability-non-const-parameter): the __atomic built-ins write

#define __CUDACC__ 1
#define MGI_EMULATED 1

#define __host__
#define __device__
#define __global__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))

/* Nothing else in the library is thread-local, so its TLS block is the static shared memory. */
#define __shared__ thread_local

/* clang-format off */
struct uint3 { unsigned x, y, z; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) ulonglong2 { unsigned long long x, y; };
/* clang-format on */

extern uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

char *emulated_shared_memory();

namespace emulator
{

/* As a default argument, it names the caller. */
struct Site {
    explicit Site(const char *in = __builtin_FILE(), int at = __builtin_LINE()) : file(in), line(at)
    {
    }
    const char *file;
    int line;
};

/* What a warp's lanes brought to a collective. Lanes that have exited bring poison. */
struct Exchange {
    uint64_t values[32];
    unsigned present, nonzero;
};

const Exchange &sync_warp(unsigned mask, uint64_t value, Site site);
int sync_block(bool vote, Site site); /* Gives the count of true votes. */
void maybe_yield();
bool is_shared(const void *address);
bool is_global(const void *address);
void check_access(const void *address, size_t bytes, const char *verb);
void check_global(const void *address, size_t bytes, size_t alignment, const char *verb, Site site);
[[noreturn]] void trap(Site site, const char *what);

template <class To, class From>
To bits_as(From from)
{
    static_assert(sizeof(From) <= 8 && sizeof(To) <= 8);
    To to{};
    memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

/* The callers find the source lane, counted from the start of their group of `width`. */
template <class T>
T shuffle(unsigned mask, T value, int64_t source, int width, Site site)
{
    const Exchange &all = sync_warp(mask, bits_as<uint64_t>(value), site);
    const int64_t lane = (threadIdx.x & 31 & unsigned(-width)) + source;
    return source < 0 || source >= width ? value : bits_as<T>(all.values[lane]);
}

inline int64_t lane_in(int width)
{
    return threadIdx.x & unsigned(width - 1);
}

/* Other threads may run just before and just after it, which is where races are. */
template <class T, class Change>
T update(T *address, Change change)
{
    maybe_yield();
    T old = *static_cast<volatile T *>(address), wanted;
    do
        wanted = change(old);
    while (!__atomic_compare_exchange(address, &old, &wanted, false, __ATOMIC_SEQ_CST,
                                      __ATOMIC_SEQ_CST));
    maybe_yield();
    return old;
}

/* Without instrumentation, no other thread runs between the parts of a vector. */
template <class T>
[[gnu::no_sanitize_address, gnu::noinline]] void copy_whole(T *to, const T *from)
{
    /* The compiler would otherwise move the load to the caller. */
    asm volatile("" ::: "memory");
    *to = *from;
}

/* The compiler checks only those copies that it turns into loads and stores. */
[[gnu::always_inline]] inline void *checked_memcpy(void *to, const void *from, size_t bytes)
{
    if (!__builtin_constant_p(bytes) || bytes > 8 || (bytes & (bytes - 1))) {
        check_access(from, bytes, "reads");
        check_access(to, bytes, "writes");
    }
    return memcpy(to, from, bytes);
}

} // namespace emulator

#define HERE emulator::Site site = emulator::Site()

/* clang-format off */
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline ulonglong2 make_ulonglong2(unsigned long long x, unsigned long long y) { return {x, y}; }

inline void __syncthreads(HERE) { emulator::sync_block(false, site); }
inline int __syncthreads_count(int vote, HERE) { return emulator::sync_block(vote, site); }
inline int __syncthreads_or(int vote, HERE) { return __syncthreads_count(vote, site) != 0; }
inline int __syncthreads_and(int vote, HERE) { return !__syncthreads_or(!vote, site); }
inline void __syncwarp(unsigned mask = ~0U, HERE) { emulator::sync_warp(mask, 0, site); }
inline unsigned __ballot_sync(unsigned mask, int vote, HERE) { return emulator::sync_warp(mask, vote != 0, site).nonzero; }
inline int __any_sync(unsigned mask, int vote, HERE) { return __ballot_sync(mask, vote, site) != 0; }
inline int __all_sync(unsigned mask, int vote, HERE) { return !__any_sync(mask, !vote, site); }

template <class T> auto __shfl_sync(unsigned mask, T value, int lane, int width = 32, HERE) { return emulator::shuffle(mask, +value, lane & (width - 1), width, site); }
template <class T> auto __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32, HERE) { return emulator::shuffle(mask, +value, emulator::lane_in(width) - (by & 31), width, site); }
template <class T> auto __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32, HERE) { return emulator::shuffle(mask, +value, emulator::lane_in(width) + (by & 31), width, site); }
template <class T> auto __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32, HERE) { return emulator::shuffle(mask, +value, emulator::lane_in(width) ^ (bits & 31), width, site); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(unsigned x) { return __builtin_ffs(int(x)); }
inline int __ffsll(unsigned long long x) { return __builtin_ffsll((long long)x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return unsigned(uint64_t{a} * b >> 32); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return uint64_t(__uint128_t{a} * b >> 64); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return unsigned((uint64_t{high} << 32 | low) << (by & 31) >> 32); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return unsigned((uint64_t{high} << 32 | low) >> (by & 31)); }
inline double __longlong_as_double(long long x) { return emulator::bits_as<double>(x); }
inline long long __double_as_longlong(double x) { return emulator::bits_as<long long>(x); }
inline float __uint_as_float(unsigned x) { return emulator::bits_as<float>(x); }
inline unsigned __float_as_uint(float x) { return emulator::bits_as<unsigned>(x); }

template <class A, class B, class T = std::common_type_t<A, B, int>> T min(A a, B b) { return T(b) < T(a) ? T(b) : T(a); }
template <class A, class B, class T = std::common_type_t<A, B, int>> T max(A a, B b) { return T(a) < T(b) ? T(b) : T(a); }

inline void __threadfence() { emulator::maybe_yield(); }
inline void __threadfence_block() { emulator::maybe_yield(); }
inline void __threadfence_system() { emulator::maybe_yield(); }
inline void __nanosleep(unsigned /* nanoseconds */) { emulator::maybe_yield(); }
inline void __trap(HERE) { emulator::trap(site, "__trap()"); }
inline unsigned __isShared(const void *address) { return emulator::is_shared(address); }
inline unsigned __isGlobal(const void *address) { return emulator::is_global(address); }
#define __builtin_assume(fact) ((fact) ? void() : emulator::trap(emulator::Site(), "a false assumption: " #fact))

#define LOAD(name) template <class T> T name(const T *address, HERE) { emulator::check_global(address, sizeof(T), alignof(T), "reads", site); T value; emulator::copy_whole(&value, address); return value; }
#define STORE(name) template <class T> void name(T *address, std::common_type_t<T> value, HERE) { emulator::check_global(address, sizeof(T), alignof(T), "writes", site); emulator::copy_whole(address, &value); }
LOAD(__ldg) LOAD(__ldca) LOAD(__ldcg) LOAD(__ldcs) LOAD(__ldcv) STORE(__stcs) STORE(__stcg)

#define ATOMIC(name, result) template <class T> T name(T *address, std::common_type_t<T> value) { return emulator::update(address, [=]([[maybe_unused]] T old) { return T(result); }); }
ATOMIC(atomicAdd, old + value) ATOMIC(atomicSub, old - value) ATOMIC(atomicExch, value)
ATOMIC(atomicMin, min(old, value)) ATOMIC(atomicMax, max(old, value))
ATOMIC(atomicOr, old | value) ATOMIC(atomicAnd, old & value) ATOMIC(atomicXor, old ^ value)
    /* clang-format on */

    template <class T>
    T atomicCAS(T *address, std::common_type_t<T> expected, std::common_type_t<T> value)
{
    return emulator::update(address, [=](T old) { return old == expected ? value : old; });
}

inline ulonglong2 atomicCAS(ulonglong2 *address, ulonglong2 expected, ulonglong2 value, HERE)
{
    ulonglong2 old;
    emulator::check_global(address, sizeof(old), alignof(ulonglong2), "writes", site);
    emulator::maybe_yield();
    emulator::copy_whole(&old, address);
    if (old.x == expected.x && old.y == expected.y)
        emulator::copy_whole(address, &value);
    emulator::maybe_yield();
    return old;
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value, HERE)
{
    const auto own = emulator::bits_as<uint64_t>(value);
    const emulator::Exchange &all = emulator::sync_warp(mask, own, site);
    unsigned equal = 0;
    for (unsigned lane = 0; lane < 32; lane++)
        equal |= unsigned(all.values[lane] == own) << lane;
    return equal & all.present;
}

inline unsigned __brev(unsigned x)
{
    unsigned reversed = 0;
    for (unsigned bit = 0; bit < 32; bit++)
        reversed |= (x >> bit & 1) << (31 - bit);
    return reversed;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors)
{
    const uint64_t bytes = uint64_t{high} << 32 | low;
    unsigned chosen = 0;
    for (unsigned i = 0; i < 4; i++)
        chosen |= unsigned(bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
    return chosen;
}

#undef HERE
#undef LOAD
#undef STORE
#undef ATOMIC

// NOLINTEND(readability-non-const-parameter)
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

#endif
