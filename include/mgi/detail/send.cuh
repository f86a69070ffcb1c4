/*
 * Placing rows. Each thread claims room with one shared-memory atomic and writes straight into the
 * receiver's slot or its write buffer, so no barrier lies between reading a row and sending it.
 */
#ifndef MGI_DETAIL_SEND_CUH
#define MGI_DETAIL_SEND_CUH

#include <mgi/detail/stage.cuh>

namespace mgi::detail
{

template <class Row>
constexpr uint32_t bytes_of = sizeof(Row);
template <class Row>
constexpr uint32_t bytes_of<Staged<Row>> = sizeof(Row);

template <class Row>
constexpr bool is_staged = false;
template <class Row>
constexpr bool is_staged<Staged<Row>> = true;

/* Passed as `keep` to send the endpoint's own rows through its ring, like all others. */
struct NoShortcut {
};

/* Faults unless rows of this type belong in the transfer. The result is the same in all threads. */
template <class Row>
__device__ __forceinline__ bool row_type_fits(const Block &block)
{
    static_assert(std::is_trivially_copyable_v<Row>, "MGI copies rows as bytes");
    static_assert(sizeof(Row) >= MGI_MIN_ROW_BYTES && sizeof(Row) <= MGI_MAX_ROW_BYTES,
                  "a row has 4 to 4096 bytes; send anything else as a record, through mgi::Span");
    if (is_span<Row> || block.shape().row_bytes == sizeof(Row))
        return true;
    block.fault(MGI_FAULT_ROW_SIZE, sizeof(Row));
    return false;
}

template <class Row>
__device__ __forceinline__ bool has_wrong_size(const mgi_shape_t &shape, const Row &row)
{
    if constexpr (is_span<Row>)
        return row.bytes - shape.row_bytes > (shape.row_bytes ? 0 : MGI_MAX_RECORD_BYTES);
    else
        return false;
}

/* Whether a row is neither dropped nor plainly bound for one endpoint: a broadcast, or a fault. */
template <class Row>
__device__ __forceinline__ bool is_unusual(const mgi_shape_t &shape, const Row &row, int to)
{
    const bool is_wrong = has_wrong_size(shape, row);
    return to != MGI_NOWHERE && (uint32_t(to) >= shape.group_size || is_wrong);
}

/* Where an unusual row goes next. A broadcast counts its progress up from MGI_EVERY. */
template <class Row>
__device__ __forceinline__ int unusual_target(const Block &block, const Row &row, int to)
{
    const uint32_t position = uint32_t(to) - MGI_EVERY;
    if constexpr (is_span<Row>) {
        if (has_wrong_size(block.shape(), row)) {
            block.fault(MGI_FAULT_ROW_SIZE, int64_t(row.bytes));
            return MGI_NOWHERE;
        }
    }
    if (position < block.shape().destination_count)
        return block.worker().destinations[position];
    block.fault(MGI_FAULT_DESTINATION, to);
    return MGI_NOWHERE;
}

__device__ __forceinline__ char *claim_record(mgi_outbox_t &box, uint32_t bytes,
                                              uint32_t slot_bytes)
{
    const uint32_t cost = mgi_record_cost(bytes);
    /* Claiming only while there is room keeps the sum of refused claims within 32 bits. */
    if ((cost <= slot_bytes || box.state == MGI_OUTBOX_LARGE_SLOT) &&
        *static_cast<volatile uint32_t *>(&box.claimed) <= box.capacity &&
        atomicAdd(&box.claimed, cost) + cost <= box.capacity) {
        atomicAdd(&box.record_bytes, bytes);
        return mgi_outbox_index(&box, atomicAdd(&box.records, 1),
                                atomicAdd(&box.records_end, mgi_record_padded(bytes)), bytes);
    }
    if (cost > slot_bytes)
        box.needs_large_slot = 1;
    return nullptr;
}

__device__ __forceinline__ Outgoing outgoing(const Block &, const Outgoing &span)
{
    return span;
}

__device__ __forceinline__ Outgoing outgoing(const Block &block, const mgi_span_t &span)
{
    return {span, nullptr, reinterpret_cast<RowCopy *>(block.stage(sizeof(RowCopy)))};
}

/*
 * Sends each row that fits to endpoint to[i], and sets that to MGI_NOWHERE. Rows for endpoint `own`
 * go to `keep` instead. Free of branches for typed rows, so that the N atomics overlap.
 */
template <int N, bool may_buffer, class Row, class Keep>
__device__ __forceinline__ void place_plain(const Block &block, const Row *rows, int *to, int own,
                                            Keep &keep)
{
    mgi_outbox_t *outboxes = block.worker().outboxes;
    const uint32_t row_bytes = is_span<Row> ? block.shape().row_bytes : bytes_of<Row>;
    const auto outbox = [&](int i) -> mgi_outbox_t & {
        return outboxes[to[i] == MGI_NOWHERE ? 0 : to[i]];
    };
    uint32_t positions[N];
#pragma unroll
    for (int i = 0; i < N; i++)
        positions[i] = row_bytes && to[i] != MGI_NOWHERE && to[i] != own
                           ? atomicAdd(&outbox(i).claimed, 1)
                           : UINT32_MAX;
#pragma unroll
    for (int i = 0; i < N; i++) {
        mgi_outbox_t &box = outbox(i);
        char *into = box.data + uint64_t{positions[i]} * row_bytes;
        bool fits = positions[i] < box.capacity;
        if constexpr (is_span<Row>) {
            if (!row_bytes && to[i] != MGI_NOWHERE && to[i] != own) {
                into = claim_record(box, uint32_t(rows[i].bytes), block.shape().slot_bytes);
                fits = into != nullptr;
            }
            store_span(outgoing(block, rows[i]), fits ? opaque(into) : nullptr, row_bytes);
        } else if constexpr (is_staged<Row>) {
            store_staged<typename Row::Type>(
                {reinterpret_cast<const char *>(rows[i].row), fits ? opaque(into) : nullptr},
                rows[i].list);
        } else {
            store_row<may_buffer>(rows[i], may_buffer ? opaque(into) : into, fits,
                                  block.stage(MGI_STAGE_BYTES), block.shape().system_scope);
        }
        if constexpr (!std::is_same_v<Keep, NoShortcut>) {
            if (to[i] == own) {
                keep(rows[i]);
                fits = true;
            }
        }
        to[i] = fits ? MGI_NOWHERE : to[i];
    }
}

/*
 * As place_plain(), for any row; a broadcast goes to its next destination. Returns whether a
 * broadcast advanced and has destinations left. The whole warp calls it.
 */
template <bool may_buffer, class Row, class Keep>
__device__ __forceinline__ bool place_once(const Block &block, const Row &row, int &to, int own,
                                           Keep &keep)
{
    const bool is_odd = is_unusual(block.shape(), row, to);
    const bool has_unusual = __any_sync(whole_warp, is_odd);
    int target = to;
    if (__builtin_expect(has_unusual, 0) && is_odd)
        target = unusual_target(block, row, to);
    const bool was_offered = target != MGI_NOWHERE;
    place_plain<1, may_buffer>(block, &row, &target, own, keep);
    if (__builtin_expect(!has_unusual, 1)) {
        to = target;
        return false;
    }
    const bool went = was_offered && target == MGI_NOWHERE;
    if (went && (to < MGI_EVERY || ++to == MGI_EVERY + int(block.shape().destination_count)))
        to = MGI_NOWHERE;
    return __any_sync(whole_warp, went && to != MGI_NOWHERE);
}

/* As place_plain(), for any rows. The whole warp calls it. */
template <int N, bool may_buffer, class Row, class Keep>
__device__ __forceinline__ void place(const Block &block, const Row *rows, int *to, int own,
                                      Keep keep)
{
    /* Copying spans takes too much code to have it twice. */
    bool unusual = is_span<Row>;
#pragma unroll
    for (int i = 0; i < N; i++)
        unusual |= is_unusual(block.shape(), rows[i], to[i]);
    if (!is_span<Row> && __builtin_expect(!__any_sync(whole_warp, unusual), 1)) {
        place_plain<N, may_buffer>(block, rows, to, own, keep);
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++) {
        while (place_once<may_buffer>(block, rows[i], to[i], own, keep)) {
        }
    }
}

template <int N>
__device__ __forceinline__ unsigned count_unplaced(const int *to)
{
    unsigned count = 0;
#pragma unroll
    for (int i = 0; i < N; i++)
        count += to[i] != MGI_NOWHERE;
    return count;
}

template <int N, class Row>
__device__ __forceinline__ Sent try_send(Block &block, const Row *rows, int *to)
{
    const unsigned offered = count_unplaced<N>(to);
    if (block.finishing()) {
        if (offered)
            block.fault(MGI_FAULT_SENT_AFTER_FINISH, 0);
    } else if (!block.failed() && row_type_fits<Row>(block)) {
        place<N, true>(block, rows, to, no_endpoint, NoShortcut{});
    }
    const unsigned taken = offered - count_unplaced<N>(to);
    if (taken)
        block.note_work();
    if (block.defers_step(taken == N, N * blockDim.x * block.shape().row_bytes))
        return {MGI_OK, taken};
    const bool all = block.step(publish_bytes, taken == offered, false);
    return {block.failed() ? MGI_FAILED : all ? MGI_OK : MGI_AGAIN, taken};
}

} // namespace mgi::detail

template <class Row, int N>
__device__ __forceinline__ mgi::Sent mgi::Port::try_send(const Row (&rows)[N], int (&to)[N])
{
    return detail::try_send<N>(block_, rows, to);
}

template <class Row>
__device__ __forceinline__ mgi::Sent mgi::Port::try_send(const Row &row, int &to)
{
    return detail::try_send<1>(block_, &row, &to);
}

#endif
