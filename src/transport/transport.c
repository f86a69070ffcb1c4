#include "transport/transport.h"

#include "device/probe.h"
#include "device/shared.h"
#include "transport/ucx.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define MIN_PINNED_MIB 512U

#define INSIDE_A_PROCESS (MGI_TRANSPORT_BIT(PEER) | MGI_TRANSPORT_BIT(HOST))

const char *mgi_transport_name(mgi_transport_t transport)
{
    static const char *const names[] = {"peer", "host", "ipc", "shm", "ucx", "tcp", "fabric"};
    return names[transport];
}

mgi_status_t mgi_transport_connect(mgi_transport_t transport, const mgi_gpu_ops_t *ops,
                                   uint64_t allowed, int a, int b)
{
    /* A list such as "tcp" is about other processes: an endpoint must still reach itself. */
    if (!(allowed & INSIDE_A_PROCESS))
        allowed |= INSIDE_A_PROCESS;
    if (!(allowed >> transport & 1))
        return mgi_fail(MGI_ERR_NO_ROUTE, "MGI_TRANSPORTS leaves it out");
    if (transport == MGI_TRANSPORT_SHM)
        return mgi_shared_probe();
    if (transport == MGI_TRANSPORT_UCX)
        return mgi_ucx_probe();
    if (!mgi_transport_is_in_gpu(transport))
        return MGI_OK;
    if (a == MGI_CPU || b == MGI_CPU)
        return mgi_fail(MGI_ERR_NO_ROUTE, "it needs a GPU at both ends");
    if (transport == MGI_TRANSPORT_FABRIC)
        return ops->check_fabric(b);
    if (a == b)
        return MGI_OK;

    /* Rows go one way and credit the other, so each GPU maps the other. */
    return mgi_peer_access_open(ops, a, b);
}

/* Some capabilities lift the limit, so try to lock the memory. No page is touched. */
mgi_status_t mgi_rdma_check_pinning(void)
{
    const size_t bytes = (size_t)MIN_PINNED_MIB << 20;
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur >= bytes)
        return MGI_OK;
    void *memory = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const bool is_exempt = memory != MAP_FAILED && mlock2(memory, bytes, MLOCK_ONFAULT) == 0;
    if (memory != MAP_FAILED)
        munmap(memory, bytes);
    return is_exempt ? MGI_OK
                     : mgi_fail(MGI_ERR_NO_ROUTE,
                                "`ulimit -l` lets it pin %" PRIu64 " KiB, and RDMA needs %u MiB or "
                                "more; set it to unlimited (in Docker: --ulimit memlock=-1)",
                                (uint64_t)limit.rlim_cur >> 10, MIN_PINNED_MIB);
}

mgi_status_t mgi_transport_choose(const mgi_gpu_ops_t *ops, uint64_t allowed, int a, int b,
                                  mgi_transport_t *chosen)
{
    mgi_text_t reasons;
    mgi_text_clear(&reasons);
    for (mgi_transport_t transport = 0; transport <= MGI_TRANSPORT_HOST; transport++) {
        if (mgi_transport_connect(transport, ops, allowed, a, b) == MGI_OK) {
            *chosen = transport;
            return MGI_OK;
        }
        mgi_text_add(&reasons, "%s%s: %s", reasons.length ? "; " : "",
                     mgi_transport_name(transport), mgi_last_error());
    }
    return mgi_fail(MGI_ERR_NO_ROUTE, "%s", reasons.data);
}
