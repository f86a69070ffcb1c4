/*
 * Runs a grid: its blocks one after another, and a block's threads as fibers in random order.
 *
 * The kernels are built with the sanitizers' instrumentation but not their runtimes. The hooks at
 * the end of this file check each access against the GPU's address spaces instead.
 */
#include "emulator.h"
#include "intrinsics.h"

#include <cstdarg>
#include <cstdio>
#include <initializer_list>
#include <link.h>
#include <sys/mman.h>
#include <ucontext.h>

uint3 threadIdx, blockIdx, blockDim{1, 1, 1}, gridDim{1, 1, 1};

namespace emulator
{
namespace
{

constexpr size_t stack_bytes = 256 << 10, guard_bytes = 64 << 10;
constexpr unsigned max_accesses_in_a_turn = 512;

struct Range {
    uintptr_t start;
    size_t bytes;
    bool holds(uintptr_t address, size_t count = 1) const
    {
        return address - start < bytes && count <= bytes - (address - start);
    }
};

/* For __builtin_setjmp(), which saves no signal mask, and lets a jump change stacks. */
using Context = void *[5];

struct Fiber {
    Context context;
    Range stack;
};

struct Barrier {
    unsigned live, waiting, phase;
    const char *file;
    int line;
    uint16_t waiters[max_threads];
};

/* Results alternate between two places: a thread may reach the next barrier before others read. */
struct Warp {
    Exchange exchanges[2];
    Barrier barrier;
} warps[max_threads / 32];
Barrier block;
int votes[2];

Fiber fibers[max_threads];
Context host;
uint16_t ready[max_threads];
unsigned ready_count, accesses_left;
uint64_t random_state;
bool has_trapped;

const Kernel *running;
alignas(64) char parameter[max_argument_bytes];
alignas(128) char shared_space[2 * max_shared_bytes];
Range image, static_shared, dynamic_shared;
Range own_stack;

unsigned random_below(unsigned limit)
{
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return unsigned((random_state >> 32) * limit >> 32);
}

[[noreturn, gnu::noinline]] void jump(Context to)
{
    __builtin_longjmp(to, 1);
}

[[gnu::noinline]] void switch_context(Context from, Context to)
{
    if (!__builtin_setjmp(from))
        jump(to);
}

// NOLINTNEXTLINE(cert-dcl50-cpp): the compiler checks the format
[[noreturn, gnu::format(printf, 1, 2)]] void stop(const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fail("%s<<<%u, %u>>>, block %u, thread %u: %s", running->name, gridDim.x, blockDim.x,
         blockIdx.x, threadIdx.x, text);
    has_trapped = true;
    jump(host);
}

[[noreturn]] void report_deadlock()
{
    const Warp *warp = warps;
    while (!warp->barrier.waiting)
        warp++;
    stop("deadlock: %u lanes of warp %td wait at %s:%d, and the others at %s:%d",
         warp->barrier.waiting, warp - warps, warp->barrier.file, warp->barrier.line, block.file,
         block.line);
}

/* Runs a ready thread; or returns to the host when all have exited. */
void schedule(Context from)
{
    if (ready_count == 0 && block.live)
        report_deadlock();
    if (ready_count == 0)
        return switch_context(from, host);
    const unsigned place = random_below(ready_count);
    threadIdx.x = ready[place];
    ready[place] = ready[--ready_count];
    Fiber &next = fibers[threadIdx.x];
    own_stack = next.stack;
    accesses_left = 1 + random_below(max_accesses_in_a_turn);
    if (next.context != from)
        switch_context(from, next.context);
}

void yield()
{
    ready[ready_count++] = uint16_t(threadIdx.x);
    schedule(fibers[threadIdx.x].context);
}

void open_if_complete(Barrier &barrier)
{
    if (barrier.waiting < barrier.live)
        return;
    while (barrier.waiting)
        ready[ready_count++] = barrier.waiters[--barrier.waiting];
    barrier.phase ^= 1;
}

void wait_at(Barrier &barrier, Site site)
{
    if (barrier.waiting && (barrier.line != site.line ||
                            (barrier.file != site.file && strcmp(barrier.file, site.file) != 0)))
        stop("divergence: it is at the collective at %s:%d, and thread %u at that at %s:%d",
             site.file, site.line, barrier.waiters[0], barrier.file, barrier.line);
    barrier.file = site.file;
    barrier.line = site.line;
    barrier.waiters[barrier.waiting++] = uint16_t(threadIdx.x);
    open_if_complete(barrier);
    schedule(fibers[threadIdx.x].context);
}

/* A fiber serves the same thread of every block. No barrier waits for a thread that has exited. */
void fiber_main()
{
    switch_context(fibers[threadIdx.x].context, host);
    for (;;) {
        running->call(parameter);
        for (Barrier *barrier : {&warps[threadIdx.x / 32].barrier, &block}) {
            barrier->live--;
            open_if_complete(*barrier);
        }
        schedule(fibers[threadIdx.x].context);
    }
}

[[gnu::noinline]] void start_fiber(unsigned thread)
{
    void *stack = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    static ucontext_t start;
    if (stack == MAP_FAILED || mprotect(stack, guard_bytes, PROT_NONE) || getcontext(&start)) {
        perror("emulator: a thread's stack");
        abort();
    }
    fibers[thread].stack = {uintptr_t(stack), stack_bytes};
    /* Stacks that ended at the same offset would compete for a few cache sets. */
    start.uc_stack = {stack, 0, stack_bytes - thread % 256 * 192};
    makecontext(&start, fiber_main, 0);
    threadIdx.x = thread;
    if (!__builtin_setjmp(host))
        setcontext(&start);
}

int find_own_segments(dl_phdr_info *info, size_t /* info_bytes */, void * /* unused */)
{
    image = {info->dlpi_addr, 0};
    for (const auto *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        if (part->p_type == PT_LOAD)
            image.bytes = part->p_vaddr + part->p_memsz;
        if (part->p_type == PT_TLS)
            static_shared = {uintptr_t(info->dlpi_tls_data), part->p_memsz};
    }
    return image.start && image.holds(uintptr_t(&image));
}

void run_block()
{
    for (const Range &shared : {static_shared, dynamic_shared})
        memset(reinterpret_cast<void *>(shared.start), poison, shared.bytes);
    block.live = blockDim.x;
    for (ready_count = 0; ready_count < blockDim.x; ready_count++) {
        ready[ready_count] = uint16_t(ready_count);
        warps[ready_count / 32].barrier.live++;
    }
    schedule(host);
}

[[gnu::noinline]] void check_address(uintptr_t address, size_t bytes, const char *verb,
                                     const void *caller)
{
    const char *why = nullptr;
    if (Range{dynamic_shared.start, sizeof(shared_space)}.holds(address))
        why = dynamic_shared.holds(address, bytes) ? nullptr : "past the dynamic shared memory";
    else if (image.holds(address))
        return;
    else if (!static_shared.holds(address, bytes))
        why = why_invalid(address, bytes);
    if (why)
        stop("it %s %zu bytes at %#zx: %s (addr2line -Cfipe libcuda.so.1 %#zx)", verb, bytes,
             address, why, uintptr_t(caller) - image.start - 1);
    /* This also lets a thread that spins on memory see another's write. */
    if (--accesses_left == 0)
        yield();
}

[[gnu::always_inline]] inline void check(uintptr_t address, size_t bytes, const char *verb)
{
    if (address - own_stack.start >= stack_bytes && bytes)
        check_address(address, bytes, verb, __builtin_return_address(0));
}

} // namespace

void run_grid(const Kernel &kernel, unsigned blocks, unsigned threads, unsigned shared_bytes,
              const void *argument)
{
    /* A host thread has no TLS block before its first use. */
    static thread_local volatile char first_use;
    first_use = first_use;
    dl_iterate_phdr(find_own_segments, nullptr);
    for (unsigned thread = 0; thread < threads; thread++) {
        if (!fibers[thread].stack.start)
            start_fiber(thread);
    }
    if (!running)
        random_state = setting("EMULATOR_SEED", 1);
    running = &kernel;
    memcpy(parameter, argument, kernel.argument_bytes);
    dynamic_shared = {uintptr_t(shared_space), shared_bytes};
    gridDim.x = blocks;
    blockDim.x = threads;
    const unsigned first = random_below(blocks), step = random_below(2) ? 1 : blocks - 1;
    for (uint64_t i = 0; i < blocks && !has_trapped; i++) {
        blockIdx.x = unsigned((first + i * step) % blocks);
        run_block();
    }
}

const Exchange &sync_warp(unsigned mask, uint64_t value, Site site)
{
    if (mask != ~0U)
        trap(site, "only the full mask is emulated");
    Warp &warp = warps[threadIdx.x / 32];
    Exchange &exchange = warp.exchanges[warp.barrier.phase];
    if (!warp.barrier.waiting) {
        memset(exchange.values, poison, sizeof(exchange.values));
        exchange.present = exchange.nonzero = 0;
    }
    const unsigned lane = threadIdx.x % 32;
    exchange.values[lane] = value;
    exchange.present |= 1U << lane;
    exchange.nonzero |= unsigned(value != 0) << lane;
    wait_at(warp.barrier, site);
    return exchange;
}

int sync_block(bool vote, Site site)
{
    int &count = votes[block.phase];
    count = (block.waiting ? count : 0) + vote;
    wait_at(block, site);
    return count;
}

void maybe_yield()
{
    if (random_below(4) == 0)
        yield();
}

bool is_shared(const void *address)
{
    return static_shared.holds(uintptr_t(address)) ||
           Range{dynamic_shared.start, sizeof(shared_space)}.holds(uintptr_t(address));
}

bool is_global(const void *address)
{
    return !is_shared(address) && !own_stack.holds(uintptr_t(address)) &&
           !Range{uintptr_t(parameter), sizeof(parameter)}.holds(uintptr_t(address));
}

void check_global(const void *address, size_t bytes, size_t alignment, const char *verb, Site site)
{
    if (uintptr_t(address) & (alignment - 1))
        trap(site, "a misaligned access");
    if (!is_global(address))
        trap(site, "ld.global or st.global of a shared, local or parameter address");
    check(uintptr_t(address), bytes, verb);
}

void check_access(const void *address, size_t bytes, const char *verb)
{
    check(uintptr_t(address), bytes, verb);
}

void trap(Site site, const char *what)
{
    stop("%s:%d: %s", site.file, site.line, what);
}

} // namespace emulator

char *emulated_shared_memory()
{
    return emulator::shared_space;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler sets the names
/* clang-format off */
#define ACCESS_HOOKS(size, bytes, ...)                                                                                     \
    void __asan_load##size##_noabort(uintptr_t address, ##__VA_ARGS__) { emulator::check(address, bytes, "reads"); }      \
    void __asan_store##size##_noabort(uintptr_t address, ##__VA_ARGS__) { emulator::check(address, bytes, "writes"); }

/* Each of UBSan's descriptions begins with a file and a line. */
#define UNDEFINED_HOOK(name, what) void __ubsan_handle_##name(const emulator::Site *site) { emulator::trap(*site, what); }

extern "C" {
ACCESS_HOOKS(1, 1) ACCESS_HOOKS(2, 2) ACCESS_HOOKS(4, 4) ACCESS_HOOKS(8, 8) ACCESS_HOOKS(16, 16)
ACCESS_HOOKS(N, bytes, size_t bytes)
void __asan_handle_no_return() {}
UNDEFINED_HOOK(type_mismatch_v1, "a misaligned access")
UNDEFINED_HOOK(out_of_bounds, "an index outside its array")
UNDEFINED_HOOK(shift_out_of_bounds, "a shift by the type's width or more")
UNDEFINED_HOOK(divrem_overflow, "a division by zero")
}
/* clang-format on */
// NOLINTEND(bugprone-reserved-identifier)
