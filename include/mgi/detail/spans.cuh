/* Copying rows that are passed by address. A warp shares the work, so its accesses coalesce. */
#ifndef MGI_DETAIL_SPANS_CUH
#define MGI_DETAIL_SPANS_CUH

#include <mgi/detail/copy.cuh>

namespace mgi::detail
{

/* A row to copy. A warp lists its own in shared memory. */
struct alignas(16) RowCopy {
    const char *from;
    char *into;
};

/* A span on its way out. */
struct Outgoing : mgi_span_t {
    const char *staged; /* A copy of it; or null, in the whole warp. */
    RowCopy *list;
};

/*
 * Each copy below issues several loads before it stores. The loads' registers are cleared first,
 * since ptxas keeps a conditionally loaded register live for the whole kernel.
 */
template <class Unit>
__device__ __forceinline__ void copy_alone(char *into, const void *from, uint32_t bytes)
{
    constexpr uint32_t copy_depth = sizeof(Unit) == 16 ? 2 : 4;
    const uint32_t count = bytes / sizeof(Unit);
#pragma unroll 1
    for (uint32_t first = 0; first < count; first += copy_depth) {
        Unit units[copy_depth] = {};
#pragma unroll
        for (uint32_t i = 0; i < copy_depth; i++) {
            if (first + i < count)
                units[i] = static_cast<const Unit *>(from)[first + i];
        }
#pragma unroll
        for (uint32_t i = 0; i < copy_depth; i++) {
            if (first + i < count)
                reinterpret_cast<Unit *>(into)[first + i] = units[i];
        }
    }
}

/* Calls `use` with a value of the widest type whose size divides `bits`; a byte for 2. */
template <class Use>
__device__ __forceinline__ void with_unit(uint32_t bits, Use use)
{
    if (bits % 16 == 0)
        use(uint4{});
    else if (bits % 8 == 0)
        use(uint2{});
    else if (bits % 4 == 0)
        use(uint32_t{});
    else
        use(uint8_t{});
}

/* From any address space. It marks the line as not needed again, which leaves L2 to the rings. */
template <class Unit>
__device__ __forceinline__ Unit load_once(const Unit *from)
{
    Unit unit;
    if constexpr (sizeof(Unit) == 16)
        asm volatile("ld.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(unit.x), "=r"(unit.y), "=r"(unit.z), "=r"(unit.w)
                     : "l"(from)
                     : "memory");
    else if constexpr (sizeof(Unit) == 8)
        asm volatile("ld.cs.v2.u32 {%0, %1}, [%2];"
                     : "=r"(unit.x), "=r"(unit.y)
                     : "l"(from)
                     : "memory");
    else
        asm volatile("ld.cs.u32 %0, [%1];" : "=r"(unit) : "l"(from) : "memory");
    return unit;
}

/*
 * The part of a copy that uses whole, aligned stores. If source and target have no common
 * alignment, each word is built from two source words, which must not reach beyond the source. The
 * remaining bytes at both ends are copied separately.
 */
template <class Unit>
struct Body {
    static constexpr bool shifts = sizeof(Unit) < 4;
    using Word = std::conditional_t<shifts, uint32_t, Unit>;

    /* The same for every row of a size, whatever its alignment. */
    __device__ __forceinline__ static uint32_t words(uint32_t bytes)
    {
        return (bytes - (shifts ? 7 : 0)) / uint32_t(sizeof(Word));
    }

    __device__ __forceinline__ static uint32_t head(const RowCopy &copy)
    {
        return shifts ? (0U - low_bits(copy.into)) % 4 : 0;
    }

    __device__ __forceinline__ static RowCopy of(const RowCopy &copy)
    {
        return {copy.from + head(copy), copy.into + head(copy)};
    }

    template <bool is_input>
    __device__ __forceinline__ static Word load(const char *from, uint32_t i)
    {
        const uint32_t shift = shifts ? low_bits(from) % 4 : 0;
        const Word *word = reinterpret_cast<const Word *>(from - shift) + i;
        const auto read = [](const Word *at) { return is_input ? load_once(at) : *at; };
        if constexpr (shifts)
            return __funnelshift_r(read(word), read(word + 1), low_bits(from) * 8);
        else
            return read(word);
    }

    /* The 7 to 10 bytes that the body leaves. */
    __device__ __forceinline__ static void copy_ends(const RowCopy &copy, uint32_t bytes)
    {
        const uint32_t before = head(copy), end = before + words(bytes) * 4, after = bytes - end;
        const char *from = copy.from + end;
        char *into = copy.into + end;
        uint8_t first[3] = {}, last[10] = {};
#pragma unroll
        for (uint32_t i = 0; i < 3; i++)
            first[i] = i < before ? uint8_t(copy.from[i]) : 0;
#pragma unroll
        for (uint32_t i = 0; i < 10; i++)
            last[i] = i < 4 || i < after ? uint8_t(from[i]) : 0;
#pragma unroll
        for (uint32_t i = 0; i < 3; i++) {
            if (i < before)
                copy.into[i] = char(first[i]);
        }
#pragma unroll
        for (uint32_t i = 0; i < 10; i++) {
            if (i % 4 == 0 && i < 8 && i + 4 <= after)
                *reinterpret_cast<uint32_t *>(into + i) =
                    uint32_t(last[i] | last[i + 1] << 8 | last[i + 2] << 16) | uint32_t(last[i + 3])
                                                                                   << 24;
            if (i >= 4 && i < after && i / 4 == after / 4)
                into[i] = char(last[i]);
        }
    }
};

/* The warp takes one row at a time. Lanes are skewed, so that each store covers whole lines. */
template <class Unit, uint32_t depth, bool is_input>
__device__ __forceinline__ void copy_long_rows(const RowCopy &own, uint32_t bytes)
{
    using Word = typename Body<Unit>::Word;
    const RowCopy body = Body<Unit>::of(own);
    __syncwarp();
#pragma unroll 1
    for (uint32_t left = __ballot_sync(whole_warp, own.into != nullptr); left; left &= left - 1) {
        const unsigned owner = unsigned(__ffs(int(left))) - 1;
        const uint32_t count = __shfl_sync(whole_warp, Body<Unit>::words(bytes), int(owner));
        auto *into = reinterpret_cast<Word *>(pointer_of_lane(body.into, owner));
        int first = int(lane()) - int(low_bits(into) % line_bytes / sizeof(Word));
        const char *from = pointer_of_lane(body.from, owner) + first * int(sizeof(Word));
        into += first;
#pragma unroll 1
        for (; first < int(count);
             first += 32 * depth, into += 32 * depth, from += 32 * depth * sizeof(Word)) {
            Word words[depth] = {};
#pragma unroll
            for (uint32_t i = 0; i < depth; i++) {
                if (uint32_t(first) + i * 32 < count)
                    words[i] = Body<Unit>::template load<is_input>(from, i * 32);
            }
#pragma unroll
            for (uint32_t i = 0; i < depth; i++) {
                if (uint32_t(first) + i * 32 < count)
                    into[i * 32] = words[i];
            }
        }
    }
    if (Body<Unit>::shifts && own.into)
        Body<Unit>::copy_ends(own, bytes);
    __syncwarp();
}

/*
 * Neighbouring threads take neighbouring words, across rows. All rows have the same size, of two
 * words or more, and `inverse` is that of their words.
 */
template <class Unit, uint32_t depth, bool is_input>
__device__ __forceinline__ void copy_listed_rows(const RowCopy &own, bool has_one, uint32_t bytes,
                                                 uint32_t inverse, RowCopy *list)
{
    using Word = typename Body<Unit>::Word;
    const uint32_t owners = __ballot_sync(whole_warp, has_one);
    if (has_one)
        list[lanes_below(owners)] = Body<Unit>::of(own);
    __syncwarp();
    const uint32_t each = Body<Unit>::words(bytes), total = uint32_t(__popc(owners)) * each;
#pragma unroll 1
    for (uint32_t done = 0; done < total; done += 32 * depth) {
        Word words[depth];
        Word *targets[depth];
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            const uint32_t at = min(done + lane() + i * 32, total - 1), row = __umulhi(at, inverse);
            const RowCopy body = list[row];
            targets[i] = reinterpret_cast<Word *>(body.into) + (at - row * each);
            words[i] = Body<Unit>::template load<is_input>(body.from, at - row * each);
        }
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            if (done + lane() + i * 32 < total)
                *targets[i] = words[i];
        }
    }
    if (Body<Unit>::shifts && has_one)
        Body<Unit>::copy_ends(own, bytes);
    __syncwarp();
}

/* How many units a thread loads before it stores them, given a budget of `registers`. */
template <class Unit>
MGI_INLINE constexpr uint32_t depth_of(uint32_t registers)
{
    return registers / (sizeof(Unit) == 16 ? 4 : sizeof(Unit) == 4 ? 1 : 2);
}

template <class Unit>
constexpr uint32_t span_depth = sizeof(Unit) == 16 ? 2 : 3;

/*
 * Copies each thread's row from shared memory, unless its `into` is null. The whole warp calls it.
 */
template <class Row>
__device__ __forceinline__ void store_staged(const RowCopy &own, RowCopy *list)
{
    using Unit = UnitOf<sizeof(Row)>;
    if constexpr (sizeof(Row) >= long_run_bytes)
        copy_long_rows<Unit, depth_of<Unit>(16), false>(own, sizeof(Row));
    else
        copy_listed_rows<Unit, sizeof(Unit) == 16 ? 2 : 4, false>(
            own, own.into != nullptr, sizeof(Row), inverse_of(Body<Unit>::words(sizeof(Row))),
            list);
}

/* For store_short_span(). */
__device__ __forceinline__ uint32_t inverse_of_words(uint32_t bytes, uint32_t unit)
{
    return inverse_of(max(unit < 4 ? Body<uint8_t>::words(max(bytes, 16U)) : bytes / unit, 2U));
}

/* As store_staged(), for spans of one size that are aligned to `unit` and not in local memory. */
__device__ __forceinline__ void store_short_span(const RowCopy &own, bool has_one, uint32_t bytes,
                                                 uint32_t unit, uint32_t inverse, RowCopy *list)
{
    with_unit(unit, [&](auto word) {
        using Unit = decltype(word);
        if (bytes > (Body<Unit>::shifts ? sizeof(uint4) : sizeof(Unit)))
            copy_listed_rows<Unit, span_depth<Unit>, true>(own, has_one, bytes, inverse, list);
        else if (has_one)
            copy_alone<Unit>(own.into, own.from, Body<Unit>::shifts ? bytes : sizeof(Unit));
    });
}

/* Up to 16 bytes of a record on their way, as the aligned words that hold them. */
struct Chunk {
    uint32_t words[5];
    uint32_t shift;
    uint4 *into; /* Null if there are none. */

    __device__ __forceinline__ void load(const char *from, uint32_t bytes)
    {
        const uint32_t phase = low_bits(from) % 4;
        shift = phase * 8;
        words[4] = 0;
        if (bytes == 16 && low_bits(from) % 16 == 0) {
            const uint4 whole = *reinterpret_cast<const uint4 *>(from);
            memcpy(words, &whole, sizeof(whole));
            return;
        }
        const auto *aligned = reinterpret_cast<const uint32_t *>(from - phase);
        const uint32_t reach = bytes ? phase + bytes : 0;
#pragma unroll
        for (uint32_t i = 0; i < 5; i++)
            words[i] = i * 4 < reach ? load_once(aligned + i) : 0;
    }

    __device__ __forceinline__ void store() const
    {
        uint32_t value[4];
#pragma unroll
        for (int i = 0; i < 4; i++)
            value[i] = __funnelshift_r(words[i], words[i + 1], shift);
        if (into)
            *into = {value[0], value[1], value[2], value[3]};
    }
};

/* The first thread whose `end` is above `position`. */
__device__ __forceinline__ unsigned warp_search(uint32_t end, uint32_t position)
{
    unsigned found = 0;
#pragma unroll
    for (unsigned half = 16; half; half /= 2)
        found += __shfl_sync(whole_warp, end, found + half - 1) <= position ? half : 0;
    return found;
}

/*
 * The warp shares the records' bytes evenly. A target is aligned to 16 bytes, and padded to them.
 */
__device__ __forceinline__ void copy_records(const RowCopy &own, uint32_t bytes)
{
    constexpr uint32_t depth = 2;
    /* The owning thread copies the last bytes, which only partly fill an aligned word. */
    const uint32_t shared = bytes - min(bytes, (low_bits(own.from) + bytes) % 4);
    const uint32_t padded = mgi_record_padded(shared);
    __syncwarp();
    const uint32_t end = warp_inclusive_sum(padded), start = end - padded;
    const uint32_t total = __shfl_sync(whole_warp, end, 31);

    for (uint32_t done = 0; done < total; done += 32 * depth * sizeof(uint4)) {
        Chunk moving[depth];
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            const uint32_t at = done + (i * 32 + lane()) * uint32_t(sizeof(uint4));
            const unsigned owner = warp_search(end, at);
            const uint32_t left = __shfl_sync(whole_warp, start + shared, int(owner)) - at;
            char *into = pointer_of_lane(opaque(own.into) - start, owner) + at;
            moving[i].into = at < total ? reinterpret_cast<uint4 *>(into) : nullptr;
            moving[i].load(pointer_of_lane(own.from - start, owner) + at,
                           at < total ? min(left, 16U) : 0);
        }
#pragma unroll
        for (const Chunk &chunk : moving)
            chunk.store();
    }
    __syncwarp();
    copy_alone<uint8_t>(own.into + shared, own.from + shared, bytes - shared);
}

/* As copy_records(), from shared memory, where reading beyond a record's end is harmless. */
__device__ __forceinline__ void copy_staged_records(const RowCopy &own, uint32_t bytes)
{
    const uint32_t padded = mgi_record_padded(bytes);
    const uint32_t end = warp_inclusive_sum(padded), start = end - padded;
    const uint32_t total = __shfl_sync(whole_warp, end, 31);
    const uint32_t own_from = uint32_t(__cvta_generic_to_shared(own.from)) - start;
    char *own_into = opaque(own.into) - start;
    __syncwarp();
#pragma unroll 2
    for (uint32_t done = 0; done < total; done += 32 * sizeof(uint4)) {
        const uint32_t at = done + lane() * uint32_t(sizeof(uint4));
        const unsigned owner = warp_search(end, at);
        const uint32_t left = __shfl_sync(whole_warp, start + bytes, int(owner)) - at;
        const uint32_t from = __shfl_sync(whole_warp, own_from, int(owner)) + at;
        char *into = pointer_of_lane(own_into, owner) + at;
        if (at >= total)
            continue;
        const auto *words = static_cast<const uint32_t *>(__cvta_shared_to_generic(from / 4 * 4));
        /*
         * The padding is cleared, since the bytes after a record may be meant for another
         * destination.
         */
        const auto word = [&](int i) {
            const uint32_t kept =
                __funnelshift_lc(UINT32_MAX, 0, uint32_t(max(int(left * 8) - 32 * i, 0)));
            return __funnelshift_r(words[i], words[i + 1], from * 8) & kept;
        };
        *reinterpret_cast<uint4 *>(into) = {word(0), word(1), word(2), word(3)};
    }
    __syncwarp();
}

/* Copies each thread's span to its `into`, unless that is null. The whole warp calls it. */
__device__ __forceinline__ void store_span(const Outgoing &span, char *into, uint32_t row_bytes)
{
    /* The low bits are those of alignment. No other thread can read a thread's local memory. */
    constexpr uint32_t is_local = 16, is_short = 32;
    const RowCopy own = {span.staged ? span.staged : static_cast<const char *>(span.data), into};
    const uint32_t bytes = into ? uint32_t(span.bytes) : 0;
    const uint32_t bits = warp_or(!into ? 0
                                        : (bytes | low_bits(own.from) | low_bits(into)) % 16 |
                                              (__isLocal(span.data) ? is_local : 0) |
                                              (bytes < long_run_bytes ? is_short : 0));
    if (span.staged && !row_bytes) {
        copy_staged_records(own, bytes);
    } else if (bits & is_local || row_bytes - 1 < sizeof(uint4)) {
        with_unit(bits, [&](auto unit) { copy_alone<decltype(unit)>(into, own.from, bytes); });
    } else if (!(bits & is_short)) {
        with_unit(bits, [&](auto unit) {
            copy_long_rows<decltype(unit), depth_of<decltype(unit)>(8), true>(own, bytes);
        });
    } else if (row_bytes) {
        with_unit(bits, [&](auto unit) {
            using Unit = decltype(unit);
            copy_listed_rows<Unit, span_depth<Unit>, true>(own, into != nullptr, row_bytes,
                                                           inverse_of(Body<Unit>::words(row_bytes)),
                                                           span.list);
        });
    } else {
        copy_records(own, bytes);
    }
}

} // namespace mgi::detail

#endif
