/* UCX, loaded at run time by mgi_ucx_probe(). */
#ifndef MGI_TRANSPORT_UCX_LIBRARY_H
#define MGI_TRANSPORT_UCX_LIBRARY_H

#include <ucp/api/ucp.h>

#define MGI_UCX_FUNCTIONS(X)                                                                       \
    X(ucs_status_string)                                                                           \
    X(ucp_config_read)                                                                             \
    X(ucp_config_modify)                                                                           \
    X(ucp_config_release)                                                                          \
    X(ucp_init_version)                                                                            \
    X(ucp_cleanup)                                                                                 \
    X(ucp_worker_create)                                                                           \
    X(ucp_worker_destroy)                                                                          \
    X(ucp_worker_get_address)                                                                      \
    X(ucp_worker_release_address)                                                                  \
    X(ucp_worker_get_efd)                                                                          \
    X(ucp_worker_arm)                                                                              \
    X(ucp_worker_progress)                                                                         \
    X(ucp_ep_create)                                                                               \
    X(ucp_ep_close_nbx)                                                                            \
    X(ucp_tag_send_nbx)                                                                            \
    X(ucp_tag_send_sync_nbx)                                                                       \
    X(ucp_tag_recv_nbx)                                                                            \
    X(ucp_request_check_status)                                                                    \
    X(ucp_request_cancel)                                                                          \
    X(ucp_request_free)

typedef struct mgi_ucx {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a field
#define MGI_UCX_FIELD(name) __typeof__(name) *name;
    MGI_UCX_FUNCTIONS(MGI_UCX_FIELD)
#undef MGI_UCX_FIELD
} mgi_ucx_t;

extern mgi_ucx_t mgi_ucx;

#endif
