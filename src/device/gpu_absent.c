/* Takes the place of the CUDA files in a build without the toolkit. */
#include "device/gpu.h"

#include "base/status.h"

mgi_status_t mgi_gpu_open(const mgi_gpu_ops_t **ops)
{
    *ops = NULL;
    return mgi_fail(MGI_ERR_NO_DEVICE, "MGI was built without CUDA; use CPU endpoints, or rebuild "
                                       "with the toolkit's nvcc on PATH");
}
