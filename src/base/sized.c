#include "base/sized.h"

#include "base/status.h"

#include <string.h>

/* Far above any real struct: a larger size is an uninitialised one. */
#define LARGEST_STRUCT 4096

static mgi_status_t read_size(const void *theirs, const char *type, size_t *size)
{
    memcpy(size, theirs, sizeof(*size));
    if (*size < sizeof(size_t) || *size > LARGEST_STRUCT || *size % sizeof(size_t) != 0)
        return mgi_fail(MGI_ERR_INVALID, "%s has struct_size %zu; start from its _INIT macro", type,
                        *size);
    return MGI_OK;
}

mgi_status_t mgi_sized_read(void *ours, size_t our_size, const void *theirs, const char *type)
{
    memset(ours, 0, our_size);
    if (!theirs)
        return MGI_OK;

    size_t size;
    const mgi_status_t status = read_size(theirs, type, &size);
    if (status != MGI_OK)
        return status;
    for (size_t at = our_size; at < size; at++) {
        if (((const unsigned char *)theirs)[at] != 0)
            return mgi_fail(MGI_ERR_UNSUPPORTED,
                            "%s sets a field that MGI " MGI_VERSION
                            " does not have; upgrade the library, or leave the field zero",
                            type);
    }
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return MGI_OK;
}

mgi_status_t mgi_sized_write(void *theirs, const void *ours, size_t our_size, const char *type)
{
    if (!theirs)
        return mgi_fail(MGI_ERR_INVALID, "the %s to fill in is NULL", type);

    size_t size;
    const mgi_status_t status = read_size(theirs, type, &size);
    if (status != MGI_OK)
        return status;
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof(size));
    return MGI_OK;
}
