#include "device/shared.h"

#include "base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

mgi_status_t mgi_shared_create(size_t bytes, int *descriptor)
{
    /* Going over this limit would raise a signal. */
    struct rlimit limit;
    *descriptor = -1;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes)
        return mgi_fail(MGI_ERR_NO_ROUTE, "`ulimit -f` is below the %zu bytes to share", bytes);
    int made = MGI_OPEN(memfd_create("mgi", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (made < 0 && mgi_is_shortage(errno))
        return mgi_descriptor_failure(errno);
    if (made >= 0 && ftruncate(made, (off_t)bytes) == 0 &&
        fcntl(made, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0) {
        *descriptor = made;
        return MGI_OK;
    }
    mgi_set_error("the system gives no shared memory (memfd_create: %s)", strerror(errno));
    mgi_close(&made);
    return MGI_ERR_NO_ROUTE;
}

mgi_status_t mgi_shared_probe(void)
{
    int descriptor;
    MGI_TRY(mgi_shared_create(MGI_MAX_RECORD_BYTES, &descriptor));
    mgi_close(&descriptor);
    return MGI_OK;
}

mgi_status_t mgi_shared_map(int descriptor, size_t bytes, char **memory)
{
    struct stat file;
    if (fstat(descriptor, &file) != 0 || (uint64_t)file.st_size != bytes)
        return mgi_fail(MGI_ERR_NO_ROUTE, "its shared memory did not arrive");
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (mapped == MAP_FAILED)
        return mgi_fail(MGI_ERR_NO_ROUTE, "cannot map %zu bytes of shared memory: %s", bytes,
                        strerror(errno));
    madvise(mapped, bytes, MADV_HUGEPAGE);
    *memory = mapped;
    return MGI_OK;
}

void mgi_shared_unmap(char *memory, size_t bytes)
{
    munmap(memory, bytes);
}
