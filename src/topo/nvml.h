/*
 * The part of NVML that discovery uses, loaded at run time. It is declared here because not every
 * toolkit has nvml.h. The tests' mock NVML is compiled against the real header.
 */
#ifndef MGI_TOPO_NVML_H
#define MGI_TOPO_NVML_H

#include <mgi/mgi.h>

#define MGI_NVML_TEXT_BYTES 96
#define MGI_NVML_MOST_LINKS 36

enum { MGI_NVML_OK };
enum { MGI_NVML_TO_GPU, MGI_NVML_TO_IBM_CPU, MGI_NVML_TO_SWITCH, MGI_NVML_TO_UNKNOWN = 0xff };
enum { MGI_NVML_C2C_LINKS = 170, MGI_NVML_C2C_IS_ACTIVE, MGI_NVML_C2C_MB_PER_S };

enum { MGI_NVML_FABRIC_STARTING = 1, MGI_NVML_FABRIC_JOINING, MGI_NVML_FABRIC_JOINED };

typedef struct mgi_nvml_device *mgi_nvml_device_t;

typedef struct mgi_nvml_pci {
    char short_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} mgi_nvml_pci_t;

typedef struct mgi_nvml_field {
    unsigned id, link;
    long long timestamp, latency_us;
    int value_type, result;
    union {
        unsigned value;
        double widest;
    };
} mgi_nvml_field_t;

typedef struct mgi_nvml_fabric {
    unsigned char cluster[16];
    int result;
    unsigned clique;
    unsigned char state;
} mgi_nvml_fabric_t;

typedef struct mgi_nvml_fabric_v2 {
    unsigned version;
    mgi_nvml_fabric_t fabric;
    unsigned health;
} mgi_nvml_fabric_v2_t;

#define MGI_NVML_FABRIC_V2 ((unsigned)sizeof(mgi_nvml_fabric_v2_t) | 2U << 24)

/* Each query, with the parameters after the device. An old driver lacks some queries. */
#define MGI_NVML_QUERIES(X)                                                                        \
    X(GetUUID, char *uuid, unsigned bytes)                                                         \
    X(GetName, char *name, unsigned bytes)                                                         \
    X(GetPciInfo_v3, mgi_nvml_pci_t *pci)                                                          \
    X(GetCudaComputeCapability, int *major, int *minor)                                            \
    X(GetMaxPcieLinkGeneration, unsigned *generation)                                              \
    X(GetCurrPcieLinkWidth, unsigned *lanes)                                                       \
    X(GetMemoryAffinity, unsigned words, unsigned long *nodes, unsigned scope)                     \
    X(GetNvLinkState, unsigned link, unsigned *is_active)                                          \
    X(GetNvLinkRemoteDeviceType, unsigned link, unsigned *type)                                    \
    X(GetNvLinkRemotePciInfo_v2, unsigned link, mgi_nvml_pci_t *pci)                               \
    X(GetFieldValues, int count, mgi_nvml_field_t *fields)                                         \
    X(GetGpuFabricInfo, mgi_nvml_fabric_t *fabric)                                                 \
    X(GetGpuFabricInfoV, mgi_nvml_fabric_v2_t *fabric)                                             \
    X(GetMaxMigDeviceCount, unsigned *count)                                                       \
    X(GetMigDeviceHandleByIndex, unsigned index, mgi_nvml_device_t *slice)

typedef struct mgi_nvml {
    int (*Init_v2)(void);
    int (*Shutdown)(void);
    const char *(*ErrorString)(int result);
    int (*DeviceGetCount_v2)(unsigned *count);
    int (*DeviceGetHandleByIndex_v2)(unsigned index, mgi_nvml_device_t *device);
#define MGI_NVML_FIELD(name, ...) int (*(name))(mgi_nvml_device_t device, __VA_ARGS__);
    MGI_NVML_QUERIES(MGI_NVML_FIELD)
#undef MGI_NVML_FIELD
} mgi_nvml_t;

/* Calls a query, which may be missing. True on success. */
#define mgi_nvml_query(nvml, name, ...) ((nvml)->name && (nvml)->name(__VA_ARGS__) == MGI_NVML_OK)

/* Loads and starts NVML; end with Shutdown(). Fails with MGI_ERR_NO_DEVICE and the reason. */
mgi_status_t mgi_nvml_open(mgi_nvml_t *nvml);

#endif
