#include "device/nvtx.h"

#ifdef MGI_HAVE_NVTX

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static nvtxDomainHandle_t domain;

static void create_domain(void)
{
    domain = nvtxDomainCreateA("MGI");
}

uint64_t mgi_range_begin(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const nvtxEventAttributes_t range = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                         .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                         .message.ascii = name};
    pthread_once(&once, create_domain);
    return nvtxDomainRangeStartEx(domain, &range);
}

void mgi_range_end(uint64_t range)
{
    nvtxDomainRangeEnd(domain, range);
}

#else

uint64_t mgi_range_begin(const char *name)
{
    (void)name;
    return 0;
}

void mgi_range_end(uint64_t range)
{
    (void)range;
}

#endif
