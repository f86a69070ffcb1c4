/*
 * Makes the installed UCX pass for one with RDMA to GPUs. Its calls go on to UCX's TCP, with the
 * stand-in driver's GPU memory as the host memory that it is.
 */
#ifndef MGI_TESTS_STAND_IN_UCX_H
#define MGI_TESTS_STAND_IN_UCX_H

#include "transport/ucx_library.h"

#include <stdatomic.h>
#include <string.h>

static mgi_ucx_t real_ucx;

static struct stand_in_ucx {
    unsigned minor_version;
    bool cannot_send_gpu_memory, cannot_read;
    bool holds_reads; /* They do not end while it is set. */
    _Atomic int contexts, contexts_without_copies, reads;
    _Atomic uint64_t gpu_bytes_sent;
    void *_Atomic last_read;
} stand_in_ucx;

static void stand_in_get_version(unsigned *major, unsigned *minor, unsigned *release)
{
    *major = 1;
    *minor = stand_in_ucx.minor_version;
    *release = 0;
}

/* TCP emulates reads by copying, so the settings that forbid it are only counted. */
static ucs_status_t stand_in_config_modify(ucp_config_t *config, const char *name,
                                           const char *value)
{
    const bool forbids_copies = strcmp(name, "MEMTYPE_COPY_ENABLE") == 0 && *value == 'n';
    const bool is_transports = strcmp(name, "TLS") == 0;
    stand_in_ucx.contexts += is_transports;
    stand_in_ucx.contexts_without_copies += forbids_copies;
    if (forbids_copies || strcmp(name, "PROTO_ENABLE") == 0)
        return UCS_OK;
    return real_ucx.ucp_config_modify(config, name, is_transports ? "tcp" : value);
}

static ucs_status_t stand_in_context_query(ucp_context_h context, ucp_context_attr_t *attributes)
{
    const ucs_status_t result = real_ucx.ucp_context_query(context, attributes);
    attributes->memory_types |= 1U << UCS_MEMORY_TYPE_CUDA;
    return result;
}

static ucs_status_t stand_in_mem_map(ucp_context_h context, const ucp_mem_map_params_t *given,
                                     ucp_mem_h *handle)
{
    ucp_mem_map_params_t wanted = *given;
    wanted.memory_type = UCS_MEMORY_TYPE_HOST;
    return real_ucx.ucp_mem_map(context, &wanted, handle);
}

static ucp_request_param_t as_host_memory(const ucp_request_param_t *given)
{
    ucp_request_param_t wanted = *given;
    wanted.memory_type = UCS_MEMORY_TYPE_HOST;
    return wanted;
}

static void *stand_in_send(ucp_ep_h endpoint, const void *data, size_t bytes, ucp_tag_t tag,
                           const ucp_request_param_t *given)
{
    const ucp_request_param_t wanted = as_host_memory(given);
    if (stand_in_ucx.cannot_send_gpu_memory && given->memory_type == UCS_MEMORY_TYPE_CUDA)
        return UCS_STATUS_PTR(UCS_ERR_UNSUPPORTED);
    stand_in_ucx.gpu_bytes_sent += given->memory_type == UCS_MEMORY_TYPE_CUDA ? bytes : 0;
    return real_ucx.ucp_tag_send_nbx(endpoint, data, bytes, tag, &wanted);
}

static void *stand_in_receive(ucp_worker_h worker, void *data, size_t bytes, ucp_tag_t tag,
                              ucp_tag_t mask, const ucp_request_param_t *given)
{
    const ucp_request_param_t wanted = as_host_memory(given);
    return real_ucx.ucp_tag_recv_nbx(worker, data, bytes, tag, mask, &wanted);
}

static void *stand_in_get(ucp_ep_h endpoint, void *data, size_t bytes, uint64_t address,
                          ucp_rkey_h key, const ucp_request_param_t *given)
{
    stand_in_ucx.reads++;
    if (stand_in_ucx.cannot_read)
        return UCS_STATUS_PTR(UCS_ERR_UNSUPPORTED);
    void *request = real_ucx.ucp_get_nbx(endpoint, data, bytes, address, key, given);
    stand_in_ucx.last_read = request;
    return request;
}

static ucs_status_t stand_in_check_status(void *request)
{
    return stand_in_ucx.holds_reads && request == stand_in_ucx.last_read
               ? UCS_INPROGRESS
               : real_ucx.ucp_request_check_status(request);
}

/* Once UCX is loaded. */
static void stand_in_for_ucx(void)
{
    real_ucx = mgi_ucx;
    mgi_ucx.ucp_get_version = stand_in_get_version;
    mgi_ucx.ucp_config_modify = stand_in_config_modify;
    mgi_ucx.ucp_context_query = stand_in_context_query;
    mgi_ucx.ucp_mem_map = stand_in_mem_map;
    mgi_ucx.ucp_tag_send_nbx = stand_in_send;
    mgi_ucx.ucp_tag_recv_nbx = stand_in_receive;
    mgi_ucx.ucp_get_nbx = stand_in_get;
    mgi_ucx.ucp_request_check_status = stand_in_check_status;
}

#endif
