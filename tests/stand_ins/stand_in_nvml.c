/*
 * Plays NVML for the four GPUs of tests/data/quad.hwloc.xml, last first. It is compiled against the
 * real header, which checks the library's own declarations. $STAND_IN_NVML holds words for how to
 * differ from a healthy mesh.
 */
#include <nvml.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GPUS = 4, LINKS = 12, C2C_LINKS = 10, C2C_MB_PER_S = 44712, SLICES = 7 };

struct nvmlDevice_st {
    unsigned gpu, bus;
    bool is_slice;
};

static struct nvmlDevice_st gpus[GPUS] = {
    {0, 0x12, false}, {1, 0x13, false}, {2, 0x82, false}, {3, 0x83, false}};
static struct nvmlDevice_st slices[SLICES];

static bool has(const char *word)
{
    const char *words = getenv("STAND_IN_NVML");
    return words && strstr(words, word);
}

nvmlReturn_t nvmlInit_v2(void)
{
    return has("no-driver") ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void)
{
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    return result == NVML_ERROR_DRIVER_NOT_LOADED ? "Driver Not Loaded" : "GPU is lost";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount)
{
    *deviceCount = GPUS;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device)
{
    *device = &gpus[GPUS - 1 - index];
    return has("lost") && (*device)->gpu == 1 ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length)
{
    snprintf(uuid, length, "%s-%08x-0000-0000-0000-000000000000", device->is_slice ? "MIG" : "GPU",
             device->bus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length)
{
    snprintf(name, length, "Stand-in %u", device->gpu);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    *pci = (nvmlPciInfo_t){.bus = device->bus, .pciDeviceId = 0x20b010de};
    snprintf(pci->busId, sizeof(pci->busId), NVML_DEVICE_PCI_BUS_ID_FMT, 0, device->bus, 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device __attribute__((unused)),
                                                int *major, int *minor)
{
    *major = has("blackwell") ? 10 : 8;
    *minor = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device __attribute__((unused)),
                                                unsigned *maxLinkGen)
{
    *maxLinkGen = 4;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *currLinkWidth)
{
    *currLinkWidth = has("grace") ? 1 : device->gpu == 3 ? 8 : 16;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryAffinity(nvmlDevice_t device, unsigned nodeSetSize,
                                         unsigned long *nodeSet, nvmlAffinityScope_t scope)
{
    if (nodeSetSize == 0 || scope != NVML_AFFINITY_SCOPE_NODE)
        return NVML_ERROR_INVALID_ARGUMENT;
    *nodeSet = 1UL << device->gpu / 2;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t *isActive)
{
    const bool is_down = has("link-down") && device->gpu == 0 && link == 0;
    *isActive = is_down ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
    return link < LINKS ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device __attribute__((unused)),
                                                 unsigned link,
                                                 nvmlIntNvLinkDeviceType_t *pNvLinkDeviceType)
{
    *pNvLinkDeviceType = has("switch")              ? NVML_NVLINK_DEVICE_TYPE_SWITCH
                         : has("power") && link < 3 ? NVML_NVLINK_DEVICE_TYPE_IBMNPU
                                                    : NVML_NVLINK_DEVICE_TYPE_GPU;
    return has("old") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link,
                                                 nvmlPciInfo_t *pci)
{
    return nvmlDeviceGetPciInfo_v3(&gpus[device->gpu ^ (1 + link % 3)], pci);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int valuesCount,
                                      nvmlFieldValue_t *values)
{
    for (nvmlFieldValue_t *field = values; field < values + valuesCount; field++) {
        const bool is_down = has("c2c-down") && device->gpu == 1 && field->scopeId == 4;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        /* After a failure the value is undefined, so it is one that would mislead. */
        field->nvmlReturn = has("grace") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        if (field->fieldId == NVML_FI_DEV_C2C_LINK_COUNT)
            field->value.uiVal = C2C_LINKS;
        else if (field->fieldId == NVML_FI_DEV_C2C_LINK_GET_STATUS)
            field->value.uiVal = !is_down;
        else if (field->fieldId == NVML_FI_DEV_C2C_LINK_GET_MAX_BW)
            field->value.uiVal = C2C_MB_PER_S;
        else
            field->nvmlReturn = NVML_ERROR_INVALID_ARGUMENT;
    }
    return NVML_SUCCESS;
}

/* A host on its own has joined a fabric too, whose cluster is all zeros. */
static nvmlGpuFabricInfo_t fabric_of(nvmlDevice_t device)
{
    nvmlGpuFabricInfo_t info = {
        .status = has("unhealthy") && device->gpu == 3 ? NVML_ERROR_UNKNOWN : NVML_SUCCESS,
        .cliqueId = has("cliques") ? device->gpu / 2 : 32766,
        .state = has("joining") && device->gpu == 3 ? NVML_GPU_FABRIC_STATE_IN_PROGRESS
                 : has("switch")                    ? NVML_GPU_FABRIC_STATE_COMPLETED
                                                    : NVML_GPU_FABRIC_STATE_NOT_SUPPORTED};
    for (unsigned i = 0; has("rack") && i < NVML_GPU_FABRIC_UUID_LEN; i++)
        info.clusterUuid[i] = (unsigned char)(0x11 * i);
    return info;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *gpuFabricInfo)
{
    *gpuFabricInfo = fabric_of(device);
    return has("unversioned") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *gpuFabricInfo)
{
    const nvmlGpuFabricInfo_t info = fabric_of(device);
    nvmlGpuFabricInfo_v2_t answer = {nvmlGpuFabricInfo_v2, .status = info.status,
                                     .cliqueId = info.cliqueId, .state = info.state};
    if (has("unversioned") || memcmp(gpuFabricInfo, &answer.version, sizeof(answer.version)) != 0)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memcpy(answer.clusterUuid, info.clusterUuid, sizeof(info.clusterUuid));
    memcpy(gpuFabricInfo, &answer, sizeof(answer));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count)
{
    *count = has("mig") && device->gpu == 2 ? SLICES : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *migDevice)
{
    slices[index] = (struct nvmlDevice_st){device->gpu, index, true};
    *migDevice = &slices[index];
    return index % 3 == 1 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}
