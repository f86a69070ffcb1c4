/*
 * Device and pinned memory. No address is used twice, and an unused page follows each allocation,
 * so one look-up in a page table finds both overruns and uses after free.
 */
#include "emulator.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

namespace emulator
{
namespace
{

/* The first arena is the device's, and the second is pinned. */
constexpr size_t arena_bytes = size_t{1} << 41;
constexpr uintptr_t freed = 1;

uintptr_t base, next_free[2];
size_t page_bytes, page_shift, used_bytes;
uintptr_t *ends; /* By page: where its allocation ends, or `freed`, or 0. */
int key = -1;
std::map<uintptr_t, size_t> registered;

void *reserve(size_t bytes)
{
    void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return nullptr;
    madvise(memory, bytes, MADV_DONTDUMP);
    madvise(memory, bytes, MADV_NOHUGEPAGE);
    return memory;
}

size_t pages_for(size_t bytes)
{
    return (bytes + page_bytes - 1) >> page_shift;
}

uintptr_t *entry_of(uintptr_t address)
{
    return &ends[(address - base) >> page_shift];
}

bool is_registered(uintptr_t address, size_t bytes)
{
    auto range = registered.upper_bound(address);
    if (range == registered.begin())
        return false;
    --range;
    return address - range->first + bytes <= range->second;
}

} // namespace

bool open_memory()
{
    if (base)
        return true;
    page_bytes = size_t(sysconf(_SC_PAGESIZE));
    page_shift = size_t(__builtin_ctzl(page_bytes));
    ends = static_cast<uintptr_t *>(reserve(pages_for(2 * arena_bytes) * sizeof(*ends)));
    void *arenas = ends ? reserve(2 * arena_bytes) : nullptr;
    if (!arenas)
        return false;
    base = uintptr_t(arenas);
    next_free[0] = next_free[1] = page_bytes;
    key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
    return key < 0 || pkey_mprotect(arenas, arena_bytes, PROT_READ | PROT_WRITE, key) == 0;
}

void allow_device_access(bool is_allowed)
{
    if (key >= 0)
        pkey_set(key, is_allowed ? 0 : PKEY_DISABLE_ACCESS);
}

void *allocate(Memory kind, size_t bytes)
{
    const size_t arena = kind == Memory::pinned, span = (pages_for(bytes) + 1) << page_shift;
    if (bytes > memory_bytes - used_bytes || span > arena_bytes - next_free[arena])
        return nullptr;
    const uintptr_t address = base + arena * arena_bytes + next_free[arena];
    next_free[arena] += span;
    used_bytes += bytes;
    std::fill_n(entry_of(address), pages_for(bytes), address + bytes);
    return memset(reinterpret_cast<void *>(address), poison, bytes);
}

bool release(Memory kind, uintptr_t address)
{
    if (address - base >= 2 * arena_bytes || kind_of(address) != kind || address % page_bytes ||
        *entry_of(address) <= address || entry_of(address)[-1])
        return false;
    const size_t bytes = *entry_of(address) - address;
    used_bytes -= bytes;
    std::fill_n(entry_of(address), pages_for(bytes), freed);
    madvise(reinterpret_cast<void *>(address), bytes, MADV_DONTNEED);
    return true;
}

bool pin(uintptr_t address, size_t bytes)
{
    return kind_of(address) == Memory::pageable && registered.emplace(address, bytes).second;
}

bool unpin(uintptr_t address)
{
    return registered.erase(address);
}

Memory kind_of(uintptr_t address)
{
    if (address - base < 2 * arena_bytes)
        return address - base < arena_bytes ? Memory::device : Memory::pinned;
    return is_registered(address, 1) ? Memory::pinned : Memory::pageable;
}

const char *why_invalid(uintptr_t address, size_t bytes)
{
    if (address - base >= 2 * arena_bytes)
        return is_registered(address, bytes) ? nullptr : "a wild pointer, or pageable host memory";
    const uintptr_t end = *entry_of(address);
    if (address < end && bytes <= end - address)
        return nullptr;
    if (end == freed)
        return "freed memory";
    return end ? "past the end of an allocation" : "between allocations";
}

} // namespace emulator
