/* The calls of mgi_gpu_ops_t on memory from cuMemCreate, which has shareable handles. */
#include "base/descriptor.h"
#include "base/numbers.h"
#include "device/cuda_driver.h"

#include <fcntl.h>
#include <string.h>

_Static_assert(sizeof(CUmemFabricHandle) == sizeof(((mgi_gpu_handle_t *)0)->bytes), "it must fit");

static bool has_attribute(int gpu, CUdevice_attribute attribute)
{
    CUdevice device = 0;
    int value = 0;
    mgi_cuda.cuDeviceGet(&device, gpu);
    return mgi_cuda.cuDeviceGetAttribute(&value, attribute, device) == CUDA_SUCCESS && value;
}

static unsigned handle_kinds(int gpu)
{
    if (!mgi_cuda.has_shareable_memory ||
        !has_attribute(gpu, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED))
        return 0;
    return (has_attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)
                ? MGI_HANDLE_DESCRIPTOR
                : 0U) |
           (has_attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) ? MGI_HANDLE_FABRIC
                                                                                 : 0U);
}

static CUmemAllocationHandleType types_of(uint64_t kinds)
{
    return (kinds & MGI_HANDLE_DESCRIPTOR ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0U) |
           (kinds & MGI_HANDLE_FABRIC ? CU_MEM_HANDLE_TYPE_FABRIC : 0U);
}

static mgi_status_t check(CUresult result, uint64_t kinds, const char *action)
{
    const mgi_status_t status = mgi_cuda_check(result, action);
    if (status == MGI_ERR_DEVICE && (kinds & MGI_HANDLE_FABRIC))
        mgi_set_error("%s; all ranks need one IMEX channel (/dev/nvidia-caps-imex-channels), and "
                      "`nvidia-imex-ctl -N` must show their hosts as connected",
                      mgi_last_error());
    return status;
}

static mgi_status_t grant(const mgi_shareable_t *memory, int gpu)
{
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return mgi_cuda_check(
        mgi_cuda.cuMemSetAccess((CUdeviceptr)memory->base, memory->bytes, &access, 1),
        "let a GPU reach shared GPU memory");
}

static void release_shareable(const mgi_shareable_t *memory)
{
    if (memory->base) {
        mgi_cuda.cuMemUnmap((CUdeviceptr)memory->base, memory->bytes);
        mgi_cuda.cuMemAddressFree((CUdeviceptr)memory->base, memory->bytes);
    }
    mgi_cuda.cuMemRelease(memory->allocation);
}

/* Maps the allocation. Releases it on failure. */
static mgi_status_t map(int gpu, mgi_shareable_t *memory)
{
    CUdeviceptr base = 0;
    CUresult result = mgi_cuda.cuMemAddressReserve(&base, memory->bytes, 0, 0, 0);
    if (result == CUDA_SUCCESS &&
        (result = mgi_cuda.cuMemMap(base, memory->bytes, 0, memory->allocation, 0)) != CUDA_SUCCESS)
        mgi_cuda.cuMemAddressFree(base, memory->bytes);
    memory->base = result == CUDA_SUCCESS ? (char *)base : NULL;
    const mgi_status_t status =
        memory->base ? grant(memory, gpu) : check(result, memory->kinds, "map shared GPU memory");
    if (status != MGI_OK)
        release_shareable(memory);
    return status;
}

static mgi_status_t allocate(int gpu, unsigned kinds, size_t bytes, mgi_shareable_t *memory)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = types_of(kinds),
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu}};
    /* NIC-direct may register the same memory. */
    properties.allocFlags.gpuDirectRDMACapable =
        has_attribute(gpu, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    size_t unit = 1;
    CUmemGenericAllocationHandle allocation = 0;
    CUresult result = mgi_cuda.cuMemGetAllocationGranularity(&unit, &properties,
                                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (result == CUDA_SUCCESS)
        result = mgi_cuda.cuMemCreate(&allocation, mgi_round_up(bytes, unit), &properties, 0);
    *memory = (mgi_shareable_t){NULL, mgi_round_up(bytes, unit), allocation, kinds};
    return check(result, kinds, "allocate GPU memory with a shareable handle");
}

static mgi_status_t create_shareable(int gpu, unsigned kinds, size_t bytes, mgi_shareable_t *memory)
{
    MGI_TRY(allocate(gpu, kinds, bytes, memory));
    return map(gpu, memory);
}

static mgi_status_t export_shareable(const mgi_shareable_t *memory, unsigned kind,
                                     mgi_gpu_handle_t *handle, int *descriptor)
{
    int made = -1;
    *handle = (mgi_gpu_handle_t){.kind = kind, .size = memory->bytes};
    MGI_TRY(check(mgi_cuda.cuMemExportToShareableHandle(
                      kind == MGI_HANDLE_FABRIC ? (void *)handle->bytes : (void *)&made,
                      memory->allocation, types_of(kind), 0),
                  kind, "export GPU memory"));
    /* The driver may block, so it is not called inside MGI_OPEN. */
    if (kind == MGI_HANDLE_DESCRIPTOR)
        fcntl(*descriptor = MGI_OPEN(made), F_SETFD, FD_CLOEXEC);
    return MGI_OK;
}

static mgi_status_t import_shareable(int gpu, const mgi_gpu_handle_t *handle, int descriptor,
                                     mgi_shareable_t *memory)
{
    if (!mgi_cuda.has_shareable_memory)
        return mgi_fail(MGI_ERR_NO_ROUTE, "this driver has no shareable handles");
    if (handle->kind == MGI_HANDLE_DESCRIPTOR && descriptor < 0)
        return mgi_fail(MGI_ERR_NO_ROUTE, "the descriptor of its GPU memory did not arrive");
    CUmemFabricHandle name;
    CUmemGenericAllocationHandle allocation = 0;
    memcpy(&name, handle->bytes, sizeof(name));
    MGI_TRY(check(mgi_cuda.cuMemImportFromShareableHandle(&allocation,
                                                          handle->kind == MGI_HANDLE_FABRIC
                                                              ? (void *)&name
                                                              : (void *)(uintptr_t)descriptor,
                                                          types_of(handle->kind)),
                  handle->kind, "import another process's GPU memory"));
    *memory = (mgi_shareable_t){NULL, handle->size, allocation, (unsigned)handle->kind};
    return map(gpu, memory);
}

/* The attribute is set even without an IMEX channel, so try an export. This needs no context. */
static mgi_status_t check_fabric(int gpu)
{
    mgi_shareable_t memory;
    mgi_gpu_handle_t handle;
    if (!(handle_kinds(gpu) & MGI_HANDLE_FABRIC))
        return mgi_fail(MGI_ERR_NO_ROUTE, "the driver has no fabric handles for GPU %d", gpu);
    MGI_TRY(allocate(gpu, MGI_HANDLE_FABRIC, 1, &memory));
    const mgi_status_t status = export_shareable(&memory, MGI_HANDLE_FABRIC, &handle, NULL);
    release_shareable(&memory);
    return status;
}

void mgi_cuda_add_shareable_ops(mgi_gpu_ops_t *ops)
{
    ops->handle_kinds = handle_kinds;
    ops->check_fabric = check_fabric;
    ops->create_shareable = create_shareable;
    ops->export_shareable = export_shareable;
    ops->import_shareable = import_shareable;
    ops->grant = grant;
    ops->release_shareable = release_shareable;
}
