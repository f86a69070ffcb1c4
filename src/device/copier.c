#include "device/copier.h"

#include "base/numbers.h"
#include "base/status.h"

#include <stdlib.h>

enum { WITH_HOST, BETWEEN_GPUS, QUEUES_EACH_GPU };

void mgi_copier_release(mgi_copier_t *copier)
{
    for (int i = 0; copier->queues && i < copier->ops->count * QUEUES_EACH_GPU; i++) {
        if (copier->queues[i] && copier->ops->enter(i / QUEUES_EACH_GPU) == MGI_OK) {
            copier->ops->destroy_queue(copier->queues[i]);
            copier->ops->leave();
        }
    }
    free((void *)copier->queues);
    copier->queues = NULL;
}

static mgi_status_t find_queue(mgi_copier_t *copier, int gpu, int kind, void **queue)
{
    if (!copier->queues &&
        !(copier->queues = calloc((size_t)copier->ops->count, QUEUES_EACH_GPU * sizeof(void *))))
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory for a GPU's copies");
    void **entry = &copier->queues[gpu * QUEUES_EACH_GPU + kind];
    if (!*entry)
        MGI_TRY(copier->ops->create_queue(entry));
    *queue = *entry;
    return MGI_OK;
}

mgi_status_t mgi_copier_copy_gpu(mgi_copier_t *copier, int gpu, void *to, const void *from,
                                 size_t bytes)
{
    const mgi_gpu_ops_t *ops = copier->ops;
    void *queue;
    MGI_TRY(ops->enter(gpu));
    mgi_status_t status = find_queue(copier, gpu, WITH_HOST, &queue);
    if (status == MGI_OK && (status = ops->copy(queue, to, from, bytes)) == MGI_OK) {
        while ((status = ops->query_queue(queue)) == MGI_AGAIN)
            continue;
    }
    ops->leave();
    return status;
}

mgi_status_t mgi_copy_list_queue(const mgi_gpu_ops_t *ops, void *queue, mgi_copy_list_t *list)
{
    const uint32_t count = list->count;
    list->count = 0;
    if (ops->copy_batch && count > 1)
        return ops->copy_batch(queue, list->to, list->from, list->bytes, count);
    for (uint32_t i = 0; i < count; i++)
        MGI_TRY(ops->copy_as_mapped(queue, list->to[i], list->from[i], list->bytes[i]));
    return MGI_OK;
}

mgi_status_t mgi_copy_list_bounce(const mgi_gpu_ops_t *ops, void *queue, mgi_copy_list_t *list,
                                  void *buffer, size_t buffer_bytes)
{
    const uint32_t count = list->count;
    list->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        for (size_t at = 0; at < list->bytes[i]; at += buffer_bytes) {
            const size_t bytes = mgi_min(list->bytes[i] - at, buffer_bytes);
            MGI_TRY(ops->copy_as_mapped(queue, buffer, (const char *)list->from[i] + at, bytes));
            MGI_TRY(ops->copy_as_mapped(queue, (char *)list->to[i] + at, buffer, bytes));
        }
    }
    return MGI_OK;
}

static mgi_status_t start(mgi_copier_t *copier, void *to, const void *from, size_t bytes,
                          mgi_gpu_copy_t *copy)
{
    void *queue;
    MGI_TRY(find_queue(copier, copy->gpu, BETWEEN_GPUS, &queue));
    MGI_TRY(copier->ops->create_event(&copy->event));
    MGI_TRY(copier->ops->copy(queue, to, from, bytes));
    return copier->ops->record_event(copy->event, queue);
}

mgi_status_t mgi_copier_start(mgi_copier_t *copier, int gpu, void *to, const void *from,
                              size_t bytes, mgi_gpu_copy_t *copy)
{
    *copy = (mgi_gpu_copy_t){gpu, NULL};
    MGI_TRY(copier->ops->enter(gpu));
    const mgi_status_t status = start(copier, to, from, bytes, copy);
    if (status != MGI_OK && copy->event) {
        copier->ops->destroy_event(copy->event);
        copy->event = NULL;
    }
    copier->ops->leave();
    return status;
}

mgi_status_t mgi_copier_poll(const mgi_copier_t *copier, mgi_gpu_copy_t *copy)
{
    mgi_status_t status = copier->ops->enter(copy->gpu);
    if (status == MGI_OK) {
        if ((status = copier->ops->query_event(copy->event)) != MGI_AGAIN)
            copier->ops->destroy_event(copy->event);
        copier->ops->leave();
    }
    if (status != MGI_AGAIN)
        copy->event = NULL;
    return status;
}
