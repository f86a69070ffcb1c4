/* Copying strided copies on a GPU, in one launch. */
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

static void cut_into_words(mgi_strided_copy_t *strided_copy)
{
    uint64_t bits =
        16 | strided_copy->run_bytes | strided_copy->from.offset | strided_copy->to.offset;
    for (uint32_t i = 0; i < strided_copy->loops; i++)
        bits |= (uint64_t)(strided_copy->from.strides[i] | strided_copy->to.strides[i]);
    strided_copy->word_bytes = bits % 4 ? 1 : (uint32_t)(bits & -bits);
    strided_copy->words = (uint32_t)(strided_copy->run_bytes / strided_copy->word_bytes);
    for (uint32_t i = 0; i < strided_copy->loops; i++) {
        strided_copy->divisors[i] =
            divisor_of(i ? strided_copy->counts[i - 1] : strided_copy->words);
        strided_copy->words *= strided_copy->counts[i];
    }
}

mgi_status_t mgi_strided_copies_upload(const mgi_halo_t *halo, const device_group_t *device_group,
                                       batch_t *batch)
{
    const size_t strided_copy_bytes = batch->strided_copies.count * sizeof(mgi_strided_copy_t);
    uint64_t tiles = 0;
    for (mgi_strided_copy_t *strided_copy = batch->strided_copies.items;
         strided_copy && strided_copy < batch->strided_copies.items + batch->strided_copies.count;
         strided_copy++) {
        cut_into_words(strided_copy);
        strided_copy->first_tile = (uint32_t)tiles;
        tiles += (strided_copy->words + MGI_TILE_WORDS - 1) / MGI_TILE_WORDS;
    }
    if (tiles == 0 || tiles > INT32_MAX)
        return tiles ? mgi_fail(MGI_ERR_UNSUPPORTED,
                                "the halo is too large for one launch; use more endpoints")
                     : MGI_OK;
    batch->tiles = (uint32_t)tiles;
    const mgi_region_t wanted = {
        .bytes = mgi_round_up(strided_copy_bytes + tiles * sizeof(uint32_t), MGI_ALIGNMENT),
        .kind = MGI_MEMORY_GPU,
        .gpu = device_group->device,
        .ops = halo->comm->gpu};
    char *tables = calloc(1, wanted.bytes);
    if (!tables)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a halo's tables");
    memcpy(tables, batch->strided_copies.items, strided_copy_bytes);
    for (uint32_t tile = 0, strided_copy = 0; tile < tiles; tile++) {
        strided_copy += strided_copy + 1 < batch->strided_copies.count &&
                        batch->strided_copies.items[strided_copy + 1].first_tile == tile;
        ((uint32_t *)(tables + strided_copy_bytes))[tile] = strided_copy;
    }
    mgi_status_t status = mgi_region_create(&wanted, &batch->tables);
    if (status == MGI_OK)
        status = mgi_region_write(batch->tables, tables, wanted.bytes);
    free(tables);
    return status;
}

mgi_status_t mgi_strided_copies_launch(const mgi_gpu_ops_t *gpu, const device_group_t *device_group,
                                       const batch_t *batch, mgi_strided_copy_job_t *job,
                                       void *stream)
{
    if (!batch->tiles)
        return MGI_OK;
    job->strided_copies = (const mgi_strided_copy_t *)batch->tables->base;
    job->strided_copy_of_tile =
        (const uint32_t *)(job->strided_copies + batch->strided_copies.count);
    return gpu->launch(&device_group->kernel, batch->tiles, MGI_STRIDED_COPY_THREADS, 0, stream,
                       (void *[]){job});
}
