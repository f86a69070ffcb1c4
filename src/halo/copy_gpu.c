/* Running strided copies on a GPU, in one launch. */
#include "halo/halo.h"

#include <stdlib.h>

MGI_IMAGE(image, mgi_halo_image);

mgi_status_t mgi_device_group_open(const mgi_halo_t *halo, device_group_t *device_group)
{
    const mgi_gpu_ops_t *gpu = halo->comm->gpu;
    void *handle = NULL;
    MGI_TRY(gpu->find_kernel(&image, "mgi_halo_copy", &handle));
    MGI_TRY(gpu->load_kernel(handle, sizeof(mgi_strided_copy_job_t), &device_group->kernel));
    MGI_TRY(gpu->create_urgent_queue(&device_group->queue));
    for (uint32_t i = 0; i < device_group->members.count; i++)
        MGI_TRY(gpu->create_event(&device_group->members.items[i]->ready));
    return gpu->create_event(&device_group->packed);
}

static mgi_divisor_t divisor_of(uint32_t divisor)
{
    uint32_t shift = 0;
    while (UINT64_C(1) << shift < divisor)
        shift++;
    return (mgi_divisor_t){
        divisor, (uint32_t)((((UINT64_C(1) << shift) - divisor) << 32) / divisor + 1), shift};
}

static void cut_into_words(mgi_strided_copy_t *copy)
{
    uint64_t bits = 16 | copy->run_bytes | copy->from.offset | copy->to.offset;
    for (uint32_t i = 0; i < copy->loops; i++)
        bits |= (uint64_t)(copy->from.strides[i] | copy->to.strides[i]);
    copy->word_bytes = bits % 4 ? 1 : (uint32_t)(bits & -bits);
    copy->words = (uint32_t)(copy->run_bytes / copy->word_bytes);
    for (uint32_t i = 0; i < copy->loops; i++) {
        copy->divisors[i] = divisor_of(i ? copy->counts[i - 1] : copy->words);
        copy->words *= copy->counts[i];
    }
}

mgi_status_t mgi_halo_upload_copies(const mgi_halo_t *halo, const device_group_t *device_group,
                                    batch_t *batch)
{
    const size_t copies_bytes = batch->copies.count * sizeof(mgi_strided_copy_t);
    uint64_t tiles = 0;
    for (mgi_strided_copy_t *copy = batch->copies.items;
         copy && copy < batch->copies.items + batch->copies.count; copy++) {
        cut_into_words(copy);
        copy->first_tile = (uint32_t)tiles;
        tiles += (copy->words + MGI_TILE_WORDS - 1) / MGI_TILE_WORDS;
    }
    if (tiles == 0 || tiles > INT32_MAX)
        return tiles ? mgi_fail(MGI_ERR_UNSUPPORTED,
                                "the halo is too large for one launch; use more endpoints")
                     : MGI_OK;
    batch->tiles = (uint32_t)tiles;
    const mgi_region_t wanted = {
        .bytes = mgi_round_up(copies_bytes + tiles * sizeof(uint32_t), MGI_ALIGNMENT),
        .kind = MGI_MEMORY_GPU,
        .gpu = device_group->device,
        .ops = halo->comm->gpu};
    char *tables = calloc(1, wanted.bytes);
    if (!tables)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a halo's tables");
    memcpy(tables, batch->copies.items, copies_bytes);
    for (uint32_t tile = 0, copy = 0; tile < tiles; tile++) {
        copy += copy + 1 < batch->copies.count && batch->copies.items[copy + 1].first_tile == tile;
        ((uint32_t *)(tables + copies_bytes))[tile] = copy;
    }
    mgi_status_t status = mgi_region_create(&wanted, &batch->tables);
    if (status == MGI_OK)
        status = mgi_region_write(batch->tables, tables, wanted.bytes);
    free(tables);
    return status;
}

mgi_status_t mgi_halo_launch_copies(const mgi_gpu_ops_t *gpu, const device_group_t *device_group,
                                    const batch_t *batch, mgi_strided_copy_job_t *job, void *stream)
{
    if (!batch->tiles)
        return MGI_OK;
    job->copies = (const mgi_strided_copy_t *)batch->tables->base;
    job->copy_of_tile = (const uint32_t *)(job->copies + batch->copies.count);
    return gpu->launch(&device_group->kernel, batch->tiles, MGI_STRIDED_COPY_THREADS, 0, stream,
                       (void *[]){job});
}
