#include "transport/ucx_library.h"

#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

mgi_ucx_t mgi_ucx;
static mgi_text_t why_not;

static bool has_rdma_device(void)
{
    glob_t found;
    const bool has_any = glob("/sys/class/infiniband/*", GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return has_any;
}

/*
 * By default UCX installs signal handlers, prints, and patches mmap. It reads these settings only
 * from the environment, when it is loaded. RDMA needs the mmap patch: without it there is no
 * registration cache, so every batch would be registered anew, and some versions crash when a peer
 * fails.
 */
static void keep_ucx_quiet(void)
{
    static const char *const settings[][2] = {{"UCX_HANDLE_ERRORS", "none"},
                                              {"UCX_ERROR_SIGNALS", ""},
                                              {"UCX_DEBUG_SIGNO", "0"},
                                              {"UCX_LOG_LEVEL", "fatal"}};
    for (size_t i = 0; i < sizeof(settings) / sizeof(settings[0]); i++)
        setenv(settings[i][0], settings[i][1], 0);
    if (!has_rdma_device())
        setenv("UCX_MEM_EVENTS", "no", 0);
}

static void find(void *library, const char *name, void *field)
{
    void *address = dlsym(library, name);
    memcpy(field, &address, sizeof(address));
    if (!address && !why_not.length)
        mgi_text_add(&why_not, "UCX lacks %s; install version 1.13 or later", name);
}

static void load(void)
{
    void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD);
    if (!library) {
        keep_ucx_quiet();
        library = dlopen("libucp.so.0", RTLD_NOW | RTLD_GLOBAL);
    }
    if (!library) {
        mgi_text_add(&why_not, "UCX is not installed (%s)", dlerror());
        return;
    }
#define FIND(name) find(library, #name, &mgi_ucx.name);
    MGI_UCX_FUNCTIONS(FIND)
}

mgi_status_t mgi_ucx_check(ucs_status_t result, const char *action)
{
    if (result == UCS_OK)
        return MGI_OK;
    return mgi_fail(MGI_ERR_NO_ROUTE, "UCX could not %s (%s)", action,
                    mgi_ucx.ucs_status_string(result));
}

mgi_status_t mgi_ucx_probe(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return why_not.length ? mgi_fail(MGI_ERR_NO_ROUTE, "%s", why_not.data) : MGI_OK;
}
