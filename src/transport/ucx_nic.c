/* A UCX context for one NIC, and the GPU memory that it may move. */
#include "base/thread.h"
#include "transport/pipe.h"
#include "transport/ucx_library.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PROBE_MS 5000

/*
 * Each rail has a worker of its own, whose receive queues would pin about 38 MB by default.
 * UCX 1.13 takes a transport's setting by its bare name, and later versions with the transport's
 * before it.
 */
static void shorten_queues(ucp_config_t *config)
{
    static const char *const names[] = {"RX_QUEUE_LEN",          "RC_MLX5_RX_QUEUE_LEN",
                                        "RC_VERBS_RX_QUEUE_LEN", "DC_MLX5_RX_QUEUE_LEN",
                                        "UD_MLX5_RX_QUEUE_LEN",  "UD_VERBS_RX_QUEUE_LEN"};
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, "UCX_", 4) == 0 && strstr(*entry, "RX_QUEUE_LEN="))
            return;
    }
    for (size_t i = 0; i < sizeof(names) / sizeof(names[0]); i++)
        mgi_ucx.ucp_config_modify(config, names[i], "512");
}

static mgi_status_t start(mgi_ucx_nic_t *nic, const char *device, bool has_gpu)
{
    const ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP |
                                             (nic->is_reaching ? UCP_FEATURE_RMA : 0)};
    ucp_config_t *config;
    MGI_TRY(mgi_ucx_check(mgi_ucx.ucp_config_read(NULL, NULL, &config), "read its settings"));
    /* Otherwise a rail that dies while UCX connects holds the thread for minutes. */
    mgi_ucx.ucp_config_modify(config, "CONN_NB", "y");
    mgi_ucx.ucp_config_modify(config, "TCP_CONN_NB", "y");
    shorten_queues(config);
    /* Two hosts may be containers on one machine, and must then not meet in shared memory. */
    ucs_status_t result =
        mgi_ucx.ucp_config_modify(config, "TLS", has_gpu ? "ib,tcp,cuda_copy" : "ib,tcp");
    if (result == UCS_OK)
        result = mgi_ucx.ucp_config_modify(config, "NET_DEVICES", device);
    if (result == UCS_OK)
        result =
            mgi_ucx.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &wanted, config, &nic->context);
    mgi_ucx.ucp_config_release(config);
    MGI_TRY_AT(mgi_ucx_check(result, "start"), "%s", device);
    return MGI_OK;
}

mgi_status_t mgi_ucx_nic_open(mgi_ucx_nic_t *nic, const char *device,
                              const struct iovec *gpu_memory, size_t gpu_count)
{
    MGI_TRY(mgi_ucx_probe());
    MGI_TRY(start(nic, device, gpu_count));
    if (gpu_count == 0)
        return MGI_OK;
    ucp_context_attr_t can = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    MGI_TRY(
        mgi_ucx_check(mgi_ucx.ucp_context_query(nic->context, &can), "list its kinds of memory"));
    if (!(can.memory_types >> UCS_MEMORY_TYPE_CUDA & 1))
        return mgi_fail(MGI_ERR_NO_ROUTE, "this UCX has no CUDA module; install one that has");
    if (!(nic->regions = calloc(gpu_count, sizeof(*nic->regions))))
        return mgi_fail(MGI_ERR_NO_MEMORY, "there is no host memory to register GPU memory");
    for (; nic->region_count < gpu_count; nic->region_count++) {
        struct mgi_ucx_region *region = &nic->regions[nic->region_count];
        region->memory = gpu_memory[nic->region_count];
        const ucp_mem_map_params_t wanted = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                           UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                           UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                             .address = region->memory.iov_base,
                                             .length = region->memory.iov_len,
                                             .memory_type = UCS_MEMORY_TYPE_CUDA};
        MGI_TRY(mgi_ucx_check(mgi_ucx.ucp_mem_map(nic->context, &wanted, &region->handle),
                              "register GPU memory"));
    }
    return MGI_OK;
}

void mgi_ucx_nic_close(mgi_ucx_nic_t *nic)
{
    for (size_t i = 0; nic->regions && i < nic->region_count; i++)
        mgi_ucx.ucp_mem_unmap(nic->context, nic->regions[i].handle);
    free(nic->regions);
    if (nic->context)
        mgi_ucx.ucp_cleanup(nic->context);
    *nic = (mgi_ucx_nic_t){0};
}

mgi_status_t mgi_ucx_worker_create(const mgi_ucx_nic_t *nic, ucp_worker_h *worker)
{
    const ucp_worker_params_t wanted = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    return mgi_ucx_check(mgi_ucx.ucp_worker_create(nic->context, &wanted, worker), "make a worker");
}

ucp_request_param_t mgi_ucx_memory(const mgi_ucx_nic_t *nic, const void *address)
{
    for (size_t i = 0; i < nic->region_count; i++) {
        const struct mgi_ucx_region *region = &nic->regions[i];
        if ((uintptr_t)address - (uintptr_t)region->memory.iov_base < region->memory.iov_len)
            return (ucp_request_param_t){.op_attr_mask =
                                             UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH,
                                         .memory_type = UCS_MEMORY_TYPE_CUDA,
                                         .memh = region->handle};
    }
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                 .memory_type = UCS_MEMORY_TYPE_HOST};
}

static mgi_status_t await_request(ucp_worker_h worker, void *request)
{
    const uint64_t deadline = mgi_after_ms(mgi_now(), PROBE_MS);
    ucs_status_t result = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        while ((result = mgi_ucx.ucp_request_check_status(request)) == UCS_INPROGRESS &&
               mgi_now() < deadline)
            mgi_ucx.ucp_worker_progress(worker);
        mgi_ucx.ucp_request_free(request);
    }
    return mgi_ucx_check(result, "move GPU memory");
}

/* A short message and a long one take different protocols. The mode is that of a pipe. */
static mgi_status_t send_to_self(const mgi_ucx_nic_t *nic, ucp_worker_h worker)
{
    const struct iovec memory = nic->regions[0].memory;
    const ucp_request_param_t gpu = mgi_ucx_memory(nic, memory.iov_base);
    ucp_address_t *address;
    size_t bytes;
    ucp_ep_h self;
    MGI_TRY(
        mgi_ucx_check(mgi_ucx.ucp_worker_get_address(worker, &address, &bytes), "give an address"));
    const ucp_ep_params_t wanted = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                  UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
                                    .address = address,
                                    .err_mode = UCP_ERR_HANDLING_MODE_PEER};
    const ucs_status_t result = mgi_ucx.ucp_ep_create(worker, &wanted, &self);
    mgi_ucx.ucp_worker_release_address(worker, address);
    MGI_TRY(mgi_ucx_check(result, "reach itself"));
    for (bytes = 64; bytes <= memory.iov_len / 2 && bytes <= 1 << 18; bytes *= 64) {
        void *receiving =
            mgi_ucx.ucp_tag_recv_nbx(worker, (char *)memory.iov_base + bytes, bytes, 0, 0, &gpu);
        const mgi_status_t sent =
            await_request(worker, mgi_ucx.ucp_tag_send_nbx(self, memory.iov_base, bytes, 0, &gpu));
        if (sent != MGI_OK && UCS_PTR_IS_PTR(receiving))
            mgi_ucx.ucp_request_cancel(worker, receiving);
        MGI_TRY(await_request(worker, receiving));
        MGI_TRY(sent);
    }
    return MGI_OK;
}

mgi_status_t mgi_ucx_probe_gpu(const char *device, const struct iovec *gpu_memory, size_t gpu_count)
{
    mgi_ucx_nic_t nic = {0};
    ucp_worker_h worker;
    mgi_status_t status = mgi_ucx_nic_open(&nic, device, gpu_memory, gpu_count);
    if (status == MGI_OK && nic.regions &&
        (status = mgi_ucx_worker_create(&nic, &worker)) == MGI_OK) {
        status = send_to_self(&nic, worker);
        mgi_ucx.ucp_worker_destroy(worker);
    }
    mgi_ucx_nic_close(&nic);
    return status;
}
