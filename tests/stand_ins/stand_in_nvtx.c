/* A profiler for $NVTX_INJECTION64_PATH, which writes each range's start and end to stderr. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <stdio.h>

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

static nvtxRangeId_t start_range(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range)
{
    static _Atomic nvtxRangeId_t count;
    const nvtxRangeId_t id = ++count;
    (void)domain;
    fprintf(stderr, "start %d %s\n", (int)id, range->message.ascii);
    return id;
}

static void end_range(nvtxDomainHandle_t domain, nvtxRangeId_t id)
{
    (void)domain;
    fprintf(stderr, "end %d\n", (int)id);
}

__attribute__((visibility("default"))) int
InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable table;
    unsigned size;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size))
        return 0;
    *table[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start_range;
    *table[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end_range;
    return 1;
}
