/*
 * Typed wrappers around mgi_transfer_launch_gpu(). They run on the host, in the caller's CUDA
 * runtime.
 */
#ifndef MGI_DETAIL_LAUNCH_CUH
#define MGI_DETAIL_LAUNCH_CUH

#include <array>
#include <tuple>
#include <utility>

namespace mgi
{

namespace detail
{

/* Returns null if the runtime has no handle for the kernel; the library then reports the error. */
inline void *kernel_handle(const void *kernel)
{
    cudaKernel_t handle = nullptr;
    return cudaGetKernel(&handle, kernel) == cudaSuccess ? handle : nullptr;
}

} // namespace detail

template <class... Parameters>
class Launch : public mgi_launch_t
{
public:
    Launch(void (*function)(Grid, Parameters...), Parameters... values)
        : mgi_launch_t(), values_(values...)
    {
        struct_size = sizeof(mgi_launch_t);
        kernel = detail::kernel_handle(reinterpret_cast<const void *>(function));
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
        stream = cudaStreamPerThread;
#endif
    }

    /** For mgi_transfer_launch_gpu(). It points into this object. */
    mgi_launch_t describe() const
    {
        std::apply([this](auto &...value) { addresses_ = {&value...}; }, values_);
        mgi_launch_t described = *this;
        described.arguments = addresses_.data();
        described.argument_count = addresses_.size();
        return described;
    }

private:
    mutable std::tuple<Parameters...> values_;
    mutable std::array<void *, sizeof...(Parameters)> addresses_{};
};

template <class... Parameters, class... Arguments>
Launch<Parameters...> bind(void (*kernel)(Grid, Parameters...), Arguments &&...arguments)
{
    return Launch<Parameters...>(kernel, std::forward<Arguments>(arguments)...);
}

template <class... Launches>
mgi_status_t launch(mgi_transfer_t *transfer, const Launches &...launches)
{
    const mgi_launch_t described[] = {launches.describe()...};
    return mgi_transfer_launch_gpu(transfer, described, sizeof...(launches));
}

template <class... Parameters>
mgi_status_t load(mgi_group_t *group, void (*kernel)(Grid, Parameters...))
{
    return mgi_group_load_kernel(group,
                                 detail::kernel_handle(reinterpret_cast<const void *>(kernel)));
}

} // namespace mgi

#endif
