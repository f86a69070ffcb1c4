#include "device/memory.h"

#include "base/descriptor.h"
#include "base/fork.h"
#include "device/admission.h"
#include "device/shared.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static _Atomic(mgi_region_t *) deferred;

static void forget_deferred(void)
{
    deferred = NULL;
}

MGI_AFTER_FORK(forget_deferred);

static const char *kind_name(mgi_memory_kind_t kind)
{
    return kind == MGI_MEMORY_GPU ? "GPU" : kind == MGI_MEMORY_PINNED ? "pinned host" : "host";
}

static mgi_status_t enter(const mgi_region_t *region)
{
    return region->kind == MGI_MEMORY_HOST ? MGI_OK : region->ops->enter(region->gpu);
}

static void leave(const mgi_region_t *region)
{
    if (region->kind != MGI_MEMORY_HOST)
        region->ops->leave();
}

static mgi_status_t map_on_gpu(mgi_region_t *region)
{
    const mgi_gpu_ops_t *ops = region->ops;
    mgi_shareable_t *memory = &region->shareable;
    if (region->origin == MGI_ORIGIN_SHARED)
        MGI_TRY(ops->create_shareable(region->gpu, memory->kinds, region->bytes, memory));
    else if (region->handle.kind == MGI_HANDLE_LEGACY_IPC)
        return ops->map(&region->handle, &region->base);
    else
        MGI_TRY(ops->import_shareable(region->gpu, &region->handle, region->descriptor, memory));
    region->base = memory->base + region->handle.offset;
    return MGI_OK;
}

static mgi_status_t map(mgi_region_t *region)
{
    const bool is_own = region->origin == MGI_ORIGIN_SHARED;
    region->allocator = (mgi_allocator_t){0};
    if (region->kind == MGI_MEMORY_GPU)
        return map_on_gpu(region);
    if (is_own)
        MGI_TRY(mgi_shared_create(region->bytes, &region->descriptor));
    mgi_status_t status = mgi_shared_map(region->descriptor, region->bytes, &region->base);
    if (status == MGI_OK && region->kind == MGI_MEMORY_PINNED &&
        (status = region->ops->pin(region->base, region->bytes)) != MGI_OK)
        mgi_shared_unmap(region->base, region->bytes);
    if (status != MGI_OK && is_own)
        mgi_close(&region->descriptor);
    return status;
}

static void unmap(const mgi_region_t *region)
{
    if (region->kind == MGI_MEMORY_GPU) {
        if (region->shareable.kinds)
            region->ops->release_shareable(&region->shareable);
        else
            region->ops->unmap(&region->handle, region->base);
        return;
    }
    if (region->kind == MGI_MEMORY_PINNED)
        region->ops->unpin(region->base);
    mgi_shared_unmap(region->base, region->bytes);
    if (region->origin == MGI_ORIGIN_SHARED)
        mgi_close(&(int){region->descriptor});
}

static void release(const mgi_region_t *region)
{
    const mgi_allocator_t *allocator = &region->allocator;
    if (region->origin != MGI_ORIGIN_PRIVATE)
        unmap(region);
    else if (allocator->release)
        allocator->release(allocator->context, region->kind, region->gpu, region->base,
                           region->bytes);
    else if (region->kind == MGI_MEMORY_HOST)
        free(region->base);
    else
        region->ops->release(region->kind, region->base);
}

static mgi_status_t allocate(mgi_region_t *region)
{
    const mgi_allocator_t *allocator = &region->allocator;
    void *base = NULL;
    if (allocator->allocate) {
        base = allocator->allocate(allocator->context, region->kind, region->gpu, region->bytes);
    } else if (region->kind == MGI_MEMORY_HOST) {
        base = aligned_alloc(MGI_ALIGNMENT, region->bytes);
    } else {
        const mgi_status_t status = region->ops->allocate(region->kind, region->bytes, &base);
        if (status == MGI_ERR_DEVICE)
            return status;
        base = status == MGI_OK ? base : NULL;
    }
    if (!base)
        return mgi_fail(MGI_ERR_NO_MEMORY, "%s has no %zu bytes of %s memory; lower budget_bytes",
                        allocator->allocate ? "the caller's allocator" : "the system",
                        region->bytes, kind_name(region->kind));
    region->base = base;

    if (allocator->allocate && ((uintptr_t)base % MGI_ALIGNMENT != 0 ||
                                (region->kind != MGI_MEMORY_HOST &&
                                 !region->ops->is_of_kind(region->gpu, region->kind, base)))) {
        mgi_set_error("the caller's allocator returned %p; it must return %s memory, aligned to "
                      "%d bytes",
                      base, kind_name(region->kind), MGI_ALIGNMENT);
        release(region);
        return MGI_ERR_INVALID;
    }
    return MGI_OK;
}

mgi_status_t mgi_region_create(const mgi_region_t *wanted, mgi_region_t **out)
{
    mgi_region_t *region = malloc(sizeof(*region));
    if (!region)
        return mgi_fail(MGI_ERR_NO_MEMORY, "no host memory for a region");
    *region = *wanted;

    mgi_status_t status = enter(region);
    if (status == MGI_OK) {
        status = region->origin == MGI_ORIGIN_PRIVATE ? allocate(region) : map(region);
        leave(region);
    }
    if (status != MGI_OK) {
        free(region);
        return status;
    }
    *out = region;
    return MGI_OK;
}

static void free_now(mgi_region_t *region)
{
    const bool entered = enter(region) == MGI_OK;
    release(region);
    if (entered)
        leave(region);
    free(region);
}

static void free_all_deferred(void *context __attribute__((unused)))
{
    for (mgi_region_t *region = atomic_exchange(&deferred, NULL); region;) {
        mgi_region_t *next = region->next_deferred;
        free_now(region);
        region = next;
    }
}

void mgi_region_free_deferred(void)
{
    if (deferred)
        mgi_admission_when_idle(free_all_deferred, NULL);
}

void mgi_region_destroy(mgi_region_t *region)
{
    if (!region)
        return;
    /* The caller's allocator may not outlive the channel, so its memory is released at once. */
    if (region->kind == MGI_MEMORY_HOST || region->allocator.release) {
        free_now(region);
        return;
    }
    region->next_deferred = deferred;
    while (!atomic_compare_exchange_weak(&deferred, &region->next_deferred, region)) {
    }
    mgi_region_free_deferred();
}

static mgi_status_t share(const mgi_region_t *region, unsigned kind, mgi_gpu_handle_t *handle,
                          int *descriptor)
{
    MGI_TRY(enter(region));
    const mgi_status_t status =
        kind == MGI_HANDLE_LEGACY_IPC
            ? region->ops->share(region->base, handle)
            : region->ops->export_shareable(&region->shareable, kind, handle, descriptor);
    leave(region);
    return status;
}

mgi_status_t mgi_region_share(const mgi_region_t *region, mgi_gpu_handle_t *handle)
{
    return share(region, MGI_HANDLE_LEGACY_IPC, handle, NULL);
}

mgi_status_t mgi_region_export(const mgi_region_t *region, mgi_gpu_handle_t *handle,
                               int *descriptor)
{
    const unsigned kinds = region->shareable.kinds;
    if (!kinds)
        return mgi_region_share(region, handle);
    return share(region, kinds & MGI_HANDLE_DESCRIPTOR ? MGI_HANDLE_DESCRIPTOR : kinds, handle,
                 descriptor);
}

mgi_status_t mgi_region_export_to_fabric(const mgi_region_t *region, mgi_gpu_handle_t *handle)
{
    if (!(region->shareable.kinds & MGI_HANDLE_FABRIC))
        return mgi_fail(MGI_ERR_NO_ROUTE, "its GPU memory has no fabric handle");
    return share(region, MGI_HANDLE_FABRIC, handle, NULL);
}

mgi_status_t mgi_region_grant(const mgi_region_t *region, int gpu)
{
    MGI_TRY(enter(region));
    const mgi_status_t status = region->ops->grant(&region->shareable, gpu);
    leave(region);
    return status;
}

mgi_status_t mgi_region_write(const mgi_region_t *region, const void *from, size_t bytes)
{
    if (region->kind != MGI_MEMORY_GPU) {
        memcpy(region->base, from, bytes);
        return MGI_OK;
    }
    mgi_status_t status = enter(region);
    if (status == MGI_OK) {
        status = region->ops->upload(region->gpu, region->base, from, bytes);
        leave(region);
    }
    return status;
}
