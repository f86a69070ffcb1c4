/* The operators' kernels as host code. This file alone is instrumented: see threads.cpp. */
#include "emulator.h"
#include "intrinsics.h"

#define memcpy emulator::checked_memcpy
#include "ops/gpu/kernels.cu" // NOLINT(bugprone-suspicious-include)
#include "ops/kernels/list.h"

/* It runs on the host's side, where no access is to be checked. */
[[gnu::no_sanitize_address]] const emulator::Kernel *emulator::find_kernel(const char *name)
{
#define TABLE_ROW(name, type)                                                                      \
    {"mgi_" #name, sizeof(type),                                                                   \
     [](const void *argument) { mgi_##name(*static_cast<const type *>(argument)); }},
    static constexpr Kernel kernels[] = {MGI_KERNELS(TABLE_ROW)};
    for (const Kernel &kernel : kernels) {
        if (strcmp(kernel.name, name) == 0)
            return &kernel;
    }
    return nullptr;
}
