/*
 * A libcuda.so.1 with one GPU, which runs the operators' kernels on the CPU. One lock, in
 * driver.cpp, covers everything here.
 *
 * EMULATOR_SEED      chooses the order in which blocks and threads run. Default: 1.
 * EMULATOR_L2_BYTES  is the cache size that the GPU reports. Default: 50 MiB.
 */
#ifndef MGI_TESTS_EMULATOR_H
#define MGI_TESTS_EMULATOR_H

#include <cstddef>
#include <cstdint>
#include <cstdlib>

namespace emulator
{

constexpr unsigned max_threads = 1024;
constexpr unsigned max_shared_bytes = 227 * 1024;
constexpr size_t max_argument_bytes = 4096;
constexpr size_t memory_bytes = size_t{8} << 30;
constexpr int poison = 0xa5;

inline uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, nullptr, 0) : otherwise;
}

/* Records the first fault. As on a GPU, no work runs after it, and later calls fail. */
[[gnu::format(printf, 1, 2)]] void fail(const char *format, ...);

struct Kernel {
    const char *name;
    size_t argument_bytes;
    void (*call)(const void *argument);
};

const Kernel *find_kernel(const char *name);
void run_grid(const Kernel &kernel, unsigned blocks, unsigned threads, unsigned shared_bytes,
              const void *argument);

enum class Memory { pageable, device, pinned };

bool open_memory();
void *allocate(Memory kind, size_t bytes);
bool release(Memory kind, uintptr_t address);
bool pin(uintptr_t address, size_t bytes);
bool unpin(uintptr_t address);

/* Memory keeps its kind when it is freed. */
Memory kind_of(uintptr_t address);

/* Why the GPU may not access that range; or NULL. */
const char *why_invalid(uintptr_t address, size_t bytes);

/* Host code that touches device memory gets SIGSEGV, if the CPU has protection keys. */
void allow_device_access(bool is_allowed);

} // namespace emulator

#endif
