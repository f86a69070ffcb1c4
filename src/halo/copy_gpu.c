/* Copying strips on a GPU, in one launch. */
#include "halo/halo.h"

#include <stdlib.h>

MGI_IMAGE(image, mgi_halo_image);

mgi_status_t mgi_squad_open(const mgi_halo_t *halo, squad_t *squad)
{
    const mgi_gpu_ops_t *gpu = halo->roster->gpu;
    void *handle = NULL;
    MGI_TRY(gpu->find_kernel(&image, "mgi_copy_strips", &handle));
    MGI_TRY(gpu->load_kernel(handle, sizeof(mgi_strip_job_t), &squad->kernel));
    MGI_TRY(gpu->create_urgent_queue(&squad->queue));
    for (uint32_t i = 0; i < squad->members.count; i++)
        MGI_TRY(gpu->create_event(&squad->members.items[i]->ready));
    return gpu->create_event(&squad->packed);
}

static mgi_divisor_t divisor_of(uint32_t divisor)
{
    uint32_t shift = 0;
    while (UINT64_C(1) << shift < divisor)
        shift++;
    return (mgi_divisor_t){
        divisor, (uint32_t)((((UINT64_C(1) << shift) - divisor) << 32) / divisor + 1), shift};
}

static void cut_into_words(mgi_strip_t *strip)
{
    uint64_t bits = 16 | strip->run_bytes | strip->from.offset | strip->to.offset;
    for (uint32_t i = 0; i < strip->loops; i++)
        bits |= (uint64_t)(strip->from.strides[i] | strip->to.strides[i]);
    strip->word_bytes = bits % 4 ? 1 : (uint32_t)(bits & -bits);
    strip->words = (uint32_t)(strip->run_bytes / strip->word_bytes);
    for (uint32_t i = 0; i < strip->loops; i++) {
        strip->divisors[i] = divisor_of(i ? strip->counts[i - 1] : strip->words);
        strip->words *= strip->counts[i];
    }
}

mgi_status_t mgi_strips_upload(const mgi_halo_t *halo, const squad_t *squad, batch_t *batch)
{
    const size_t strip_bytes = batch->strips.count * sizeof(mgi_strip_t);
    uint64_t tiles = 0;
    for (mgi_strip_t *strip = batch->strips.items;
         strip && strip < batch->strips.items + batch->strips.count; strip++) {
        cut_into_words(strip);
        strip->first_tile = (uint32_t)tiles;
        tiles += (strip->words + MGI_TILE_WORDS - 1) / MGI_TILE_WORDS;
    }
    if (tiles == 0 || tiles > INT32_MAX)
        return tiles ? mgi_fail(MGI_ERR_UNSUPPORTED,
                                "the halo is too large for one launch; use more endpoints")
                     : MGI_OK;
    batch->tiles = (uint32_t)tiles;
    const mgi_region_t wanted = {
        .bytes = mgi_round_up(strip_bytes + tiles * sizeof(uint32_t), MGI_ALIGNMENT),
        .kind = MGI_MEMORY_GPU,
        .gpu = squad->device,
        .ops = halo->roster->gpu};
    char *tables = calloc(1, wanted.bytes);
    if (!tables)
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a halo's tables");
    memcpy(tables, batch->strips.items, strip_bytes);
    for (uint32_t tile = 0, strip = 0; tile < tiles; tile++) {
        strip +=
            strip + 1 < batch->strips.count && batch->strips.items[strip + 1].first_tile == tile;
        ((uint32_t *)(tables + strip_bytes))[tile] = strip;
    }
    mgi_status_t status = mgi_region_create(&wanted, &batch->tables);
    if (status == MGI_OK)
        status = mgi_region_write(batch->tables, tables, wanted.bytes);
    free(tables);
    return status;
}

mgi_status_t mgi_strips_launch(const mgi_gpu_ops_t *gpu, const squad_t *squad, const batch_t *batch,
                               mgi_strip_job_t *job, void *stream)
{
    if (!batch->tiles)
        return MGI_OK;
    job->strips = (const mgi_strip_t *)batch->tables->base;
    job->strip_of_tile = (const uint32_t *)(job->strips + batch->strips.count);
    return gpu->launch(&squad->kernel, batch->tiles, MGI_STRIP_THREADS, 0, stream, (void *[]){job});
}
