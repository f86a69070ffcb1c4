/*
 * Preloaded in front of a real driver, it makes fabric handles out of descriptor handles, so that
 * real kernels take the path between hosts on one GPU. A handle names a local socket, at which its
 * exporter hands out the descriptor. Exported memory lives until that process ends.
 */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define DESCRIPTOR CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static __typeof__(cuDeviceGetAttribute) *real_attribute;
static __typeof__(cuMemGetAllocationGranularity) *real_granularity;
static __typeof__(cuMemCreate) *real_create;
static __typeof__(cuMemExportToShareableHandle) *real_export;
static __typeof__(cuMemImportFromShareableHandle) *real_import;

typedef union one_descriptor {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} one_descriptor_t;

static struct sockaddr_un address_of(const CUmemFabricHandle *handle)
{
    struct sockaddr_un address = {AF_UNIX, ""};
    memcpy(address.sun_path + 1, handle->data, sizeof(handle->data));
    return address;
}

/* `context` holds the listener and the descriptor. */
static void *serve(void *context)
{
    const int listener = (int)((uintptr_t)context >> 32), descriptor = (int)(uintptr_t)context;
    one_descriptor_t extra = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    const struct msghdr message = {NULL,          0, &(struct iovec){&(char){0}, 1}, 1, &extra,
                                   sizeof(extra), 0};
    memcpy(CMSG_DATA(&extra.header), &descriptor, sizeof(descriptor));
    for (int caller; (caller = accept(listener, NULL, NULL)) >= 0; close(caller))
        sendmsg(caller, &message, MSG_NOSIGNAL);
    return NULL;
}

static CUresult get_attribute(int *value, CUdevice_attribute name, CUdevice device)
{
    return real_attribute(value,
                          name == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED
                              ? CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
                              : name,
                          device);
}

static CUresult get_granularity(size_t *bytes, const CUmemAllocationProp *given,
                                CUmemAllocationGranularity_flags option)
{
    CUmemAllocationProp properties = *given;
    properties.requestedHandleTypes = DESCRIPTOR;
    return real_granularity(bytes, &properties, option);
}

static CUresult create(CUmemGenericAllocationHandle *allocation, size_t bytes,
                       const CUmemAllocationProp *given, unsigned long long flags)
{
    CUmemAllocationProp properties = *given;
    properties.requestedHandleTypes = DESCRIPTOR;
    return real_create(allocation, bytes, &properties, flags);
}

static CUresult export_handle(void *out, CUmemGenericAllocationHandle allocation,
                              CUmemAllocationHandleType type, unsigned long long flags)
{
    int descriptor;
    const CUresult result =
        real_export(type == DESCRIPTOR ? out : &descriptor, allocation, DESCRIPTOR, flags);
    if (type == DESCRIPTOR || result != CUDA_SUCCESS)
        return result;
    CUmemFabricHandle *handle = memset(out, 0, sizeof(*handle));
    snprintf((char *)handle->data, sizeof(handle->data), "stand-in-imex/%d/%d", (int)getpid(),
             descriptor);
    const struct sockaddr_un address = address_of(handle);
    const int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    pthread_t thread;
    if (bind(listener, (const struct sockaddr *)&address, sizeof(address)) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        pthread_create(&thread, NULL, serve,
                       (void *)((uintptr_t)listener << 32 | (uintptr_t)descriptor)) != 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    pthread_detach(thread);
    return CUDA_SUCCESS;
}

static CUresult import_handle(CUmemGenericAllocationHandle *allocation, void *handle,
                              CUmemAllocationHandleType type)
{
    if (type == DESCRIPTOR)
        return real_import(allocation, handle, type);
    const struct sockaddr_un address = address_of(handle);
    const int line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    one_descriptor_t extra = {{0}};
    struct msghdr message = {NULL, 0, &(struct iovec){&(char){0}, 1}, 1, &extra, sizeof(extra), 0};
    CUresult result = CUDA_ERROR_OPERATING_SYSTEM;
    if (connect(line, (const struct sockaddr *)&address, sizeof(address)) == 0 &&
        recvmsg(line, &message, MSG_CMSG_CLOEXEC) == 1) {
        int descriptor;
        memcpy(&descriptor, CMSG_DATA(&extra.header), sizeof(descriptor));
        result = real_import(allocation, (void *)(uintptr_t)descriptor, DESCRIPTOR);
        close(descriptor);
    }
    close(line);
    return result;
}

/* MGI finds the driver's functions by dlsym(), which a preloaded definition would not affect. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
void *dlsym(void *library, const char *name)
{
    typedef void (*function_t)(void);
    static const struct {
        const char *name;
        function_t own;
        void *real;
    } replaced[] = {
        {"cuDeviceGetAttribute", (function_t)get_attribute, (void *)&real_attribute},
        {"cuMemGetAllocationGranularity", (function_t)get_granularity, (void *)&real_granularity},
        {"cuMemCreate", (function_t)create, (void *)&real_create},
        {"cuMemExportToShareableHandle", (function_t)export_handle, (void *)&real_export},
        {"cuMemImportFromShareableHandle", (function_t)import_handle, (void *)&real_import}};
    void *(*real_dlsym)(void *, const char *);
    void *found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    memcpy((void *)&real_dlsym, (void *)&found, sizeof(found));
    found = real_dlsym(library, name);
    for (size_t i = 0; found && i < sizeof(replaced) / sizeof(replaced[0]); i++) {
        if (strcmp(name, replaced[i].name) == 0) {
            memcpy(replaced[i].real, (void *)&found, sizeof(found));
            memcpy((void *)&found, (const void *)&replaced[i].own, sizeof(found));
        }
    }
    return found;
}
