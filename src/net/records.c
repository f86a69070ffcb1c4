/* What the checksum and TLS record layers share. */
#include "net/records.h"

#include "base/log.h"

#include <stdlib.h>

mgi_records_t *mgi_records_new(size_t bytes, const mgi_records_ops_t *ops, int socket)
{
    mgi_records_t *records = malloc(bytes);
    if (!records) {
        mgi_set_error("there is no host memory for a connection");
        return NULL;
    }
    records->ops = ops;
    records->socket = socket;
    records->is_open = !ops->handshake;
    records->output.start = records->output.end = 0;
    return records;
}

mgi_status_t mgi_records_fail_corrupt(const mgi_records_t *records, const char *how)
{
    mgi_address_t far = {.length = sizeof(far.local)};
    if (getpeername(records->socket, &far.any, &far.length) == 0)
        mgi_warn("data from %s was damaged on its way (%s), and is sent again; check that link",
                 mgi_address_format(&far).text, how);
    return mgi_fail(MGI_ERR_PEER, "its data was damaged on the way (%s)", how);
}
