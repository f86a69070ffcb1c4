/*
 * Lets clang-tidy 14 parse CUDA 13. Its wrapper includes a header of this name, which the toolkit
 * no longer has, and does not declare these intrinsics.
 */
template <class T> __device__ T __ldcs(const T *address);
template <class T> __device__ void __stcs(T *address, T value);
template <class T> __device__ void __stwb(T *address, T value);
template <class T> __device__ T __ldcg(const T *address);
template <class T> __device__ T __ldca(const T *address);
template <class T> __device__ void __stcg(T *address, T value);
