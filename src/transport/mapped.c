#include "transport/mapped.h"

#include "base/status.h"

const char *mgi_transport_name(mgi_transport_t transport)
{
    return transport == MGI_TRANSPORT_PEER ? "peer" : "host";
}

mgi_status_t mgi_transport_connect(mgi_transport_t transport, const mgi_gpu_ops_t *ops,
                                   uint64_t allowed, int a, int b)
{
    if (!(allowed >> transport & 1))
        return mgi_fail(MGI_ERR_NO_ROUTE, "MGI_TRANSPORTS leaves it out");
    if (transport == MGI_TRANSPORT_HOST)
        return MGI_OK;
    if (a == MGI_CPU || b == MGI_CPU)
        return mgi_fail(MGI_ERR_NO_ROUTE, "it needs a GPU at both ends");
    if (a == b)
        return MGI_OK;

    /* Rows go one way and credit the other, so each GPU maps the other. */
    const mgi_status_t status = ops->connect(a, b);
    return status == MGI_OK ? ops->connect(b, a) : status;
}

mgi_status_t mgi_transport_choose(const mgi_gpu_ops_t *ops, uint64_t allowed, int a, int b,
                                  mgi_transport_t *chosen)
{
    mgi_text_t reasons;
    mgi_text_clear(&reasons);
    for (mgi_transport_t transport = 0; transport < MGI_TRANSPORT_COUNT; transport++) {
        if (mgi_transport_connect(transport, ops, allowed, a, b) == MGI_OK) {
            *chosen = transport;
            return MGI_OK;
        }
        mgi_text_add(&reasons, "%s%s: %s", reasons.length ? "; " : "",
                     mgi_transport_name(transport), mgi_last_error());
    }
    return mgi_fail(MGI_ERR_NO_ROUTE, "%s", reasons.data);
}
