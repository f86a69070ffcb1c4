#include "topo/nvml.h"

#include "base/status.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

static bool load(void *library, const char *name, void *field)
{
    void *address = dlsym(library, name);
    memcpy(field, &address, sizeof(address));
    return address;
}

mgi_status_t mgi_nvml_open(mgi_nvml_t *nvml)
{
    /* Never unloaded, since NVML may leave threads behind. */
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return mgi_fail(MGI_ERR_NO_DEVICE, "NVML is not installed (%s)", dlerror());
#define LOAD(name) load(library, "nvml" #name, &nvml->name)
    if (!LOAD(Init_v2) || !LOAD(Shutdown) || !LOAD(ErrorString) || !LOAD(DeviceGetCount_v2) ||
        !LOAD(DeviceGetHandleByIndex_v2))
        return mgi_fail(MGI_ERR_NO_DEVICE, "NVML is too old (%s)", dlerror());
#define LOAD_QUERY(name, ...) load(library, "nvmlDevice" #name, &nvml->name);
    MGI_NVML_QUERIES(LOAD_QUERY)

    const int result = nvml->Init_v2();
    if (result != MGI_NVML_OK)
        return mgi_fail(MGI_ERR_NO_DEVICE, "NVML does not start (%s)", nvml->ErrorString(result));
    return MGI_OK;
}
