/* Runs any number of strided copies in one launch. It never waits for a peer. */
#include "halo/strided_copy.h"

namespace
{

template <typename Word>
__device__ void copy_tile(const mgi_strided_copy_t &copy, const char *from, char *to)
{
    const uint32_t first = (blockIdx.x - copy.first_tile) * MGI_TILE_WORDS + threadIdx.x;
    uint32_t rests[MGI_STRIDED_COPY_WORDS_EACH_THREAD];
    int64_t sources[MGI_STRIDED_COPY_WORDS_EACH_THREAD],
        targets[MGI_STRIDED_COPY_WORDS_EACH_THREAD];
#pragma unroll
    for (int i = 0; i < MGI_STRIDED_COPY_WORDS_EACH_THREAD; i++) {
        rests[i] = min(first + i * MGI_STRIDED_COPY_THREADS, copy.words - 1);
        sources[i] = targets[i] = 0;
    }
    int64_t from_stride = sizeof(Word), to_stride = sizeof(Word);
    for (uint32_t loop = 0; loop < copy.loops; loop++) {
        const mgi_divisor_t by = copy.divisors[loop];
#pragma unroll
        for (int i = 0; i < MGI_STRIDED_COPY_WORDS_EACH_THREAD; i++) {
            const uint32_t quotient = (__umulhi(rests[i], by.multiplier) + rests[i]) >> by.shift;
            const uint32_t step = rests[i] - quotient * by.divisor;
            sources[i] += step * from_stride;
            targets[i] += step * to_stride;
            rests[i] = quotient;
        }
        from_stride = copy.from.strides[loop];
        to_stride = copy.to.strides[loop];
    }

    /* A field may be less aligned than its sites' size allows. */
    const bool is_aligned = ((uintptr_t)from | (uintptr_t)to) % sizeof(Word) == 0;
    Word words[MGI_STRIDED_COPY_WORDS_EACH_THREAD];
#pragma unroll
    for (int i = 0; i < MGI_STRIDED_COPY_WORDS_EACH_THREAD; i++) {
        sources[i] += rests[i] * from_stride;
        targets[i] += rests[i] * to_stride;
        if (is_aligned)
            words[i] = *reinterpret_cast<const Word *>(from + sources[i]);
    }
#pragma unroll
    for (int i = 0; i < MGI_STRIDED_COPY_WORDS_EACH_THREAD; i++) {
        if (first + i * MGI_STRIDED_COPY_THREADS >= copy.words)
            break;
        if (is_aligned)
            *reinterpret_cast<Word *>(to + targets[i]) = words[i];
        else
            memcpy(to + targets[i], from + sources[i], sizeof(Word));
    }
}

} // namespace

extern "C" __global__ void __launch_bounds__(MGI_STRIDED_COPY_THREADS)
    mgi_halo_copy(const __grid_constant__ mgi_strided_copy_job_t job)
{
    const mgi_strided_copy_t &copy = job.copies[job.copy_of_tile[blockIdx.x]];
    const char *from = mgi_strided_copy_start(&copy.from, job.bases, job.is_odd);
    char *to = mgi_strided_copy_start(&copy.to, job.bases, job.is_odd);
    switch (copy.word_bytes) {
    case 16:
        return copy_tile<uint4>(copy, from, to);
    case 8:
        return copy_tile<uint64_t>(copy, from, to);
    case 4:
        return copy_tile<uint32_t>(copy, from, to);
    default:
        return copy_tile<uint8_t>(copy, from, to);
    }
}
