/*
 * Wide rows and spans pass through shared memory. They must arrive as `produce` returned them,
 * whatever their size and alignment, and however it came by them.
 */
#include "../support/check.h"

/* cmocka's macro has the name of a method of mgi::Port. */
#undef fail

#include <mgi/cpu.h>
#include <mgi/device.cuh>

#include <algorithm>
#include <cstdio>
#include <vector>

#define assert_cuda(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")

namespace
{

constexpr int sources = 2, endpoints = 3;
constexpr size_t table_bytes = 3 << 20, spare_bytes = 2 * MGI_MAX_ROW_BYTES;
constexpr uint32_t local_bytes = 80;

template <int Bytes, int Alignment>
struct alignas(Alignment) Row {
    unsigned char bytes[Bytes];
};

enum Way { in_order, gathered, in_branches, first_of_two, changed, on_stack };

struct Job {
    const char *table;
    uint64_t rows;
    uint32_t row_bytes;   /* 0 for records, */
    uint32_t record_step; /* which start so far apart. */
    Way way;
    unsigned long long *sums; /* By endpoint. */
};

/* The row of the table that is sent as number `i`. */
__host__ __device__ uint64_t origin(const Job &job, uint64_t i)
{
    return job.way == gathered || (job.way == in_branches && i % 3 == 0) ? mgi_hash(i) % job.rows
                                                                         : i;
}

__host__ __device__ mgi::Span span_at(const Job &job, uint64_t i)
{
    const uint64_t row = origin(job, i);
    if (job.row_bytes)
        return {job.table + row * job.row_bytes, job.row_bytes};
    return {job.table + row * job.record_step,
            job.record_step - mgi_hash(row) % job.record_step / 2};
}

__host__ __device__ int route(uint64_t i)
{
    const auto draw = int(mgi_hash(~i) % 32);
    return draw == 0 ? MGI_EVERY : draw == 1 ? MGI_NOWHERE : draw % endpoints;
}

__host__ __device__ uint64_t digest(const void *row, size_t bytes, int source)
{
    return mgi_hash_more(mgi_hash_bytes(row, bytes), uint64_t(source));
}

template <class Produce>
__device__ void exchange(const mgi::Grid &grid, const Job &job, Produce produce)
{
    mgi::Port port(grid);
    unsigned long long sum = 0;
    port.exchange(
        port.endpoint() < sources ? job.rows : 0, produce,
        [](const auto &, uint64_t i) { return route(i); },
        [&](const auto &row, int source) {
            using Sent = std::decay_t<decltype(row)>;
            if constexpr (std::is_same_v<Sent, mgi::Span>) {
                const auto *bytes = static_cast<const char *>(row.data);
                const bool reads_once = job.way != on_stack;
                sum += digest(row.data, row.bytes, source) +
                       uint64_t(reads_once ? mgi::read_once(bytes) - bytes[0] : 0);
            } else {
                sum += digest(&row, sizeof(row), source) + uintptr_t(&row) % alignof(Sent);
            }
        });
    atomicAdd(&job.sums[port.endpoint()], sum);
}

template <class R>
__global__ void __launch_bounds__(1024, 1) send_read_once(mgi::Grid grid, Job job)
{
    const auto *rows = reinterpret_cast<const R *>(job.table);
    exchange(grid, job, [&](uint64_t i) { return mgi::read_once(&rows[origin(job, i)]); });
}

template <class R>
__global__ void __launch_bounds__(1024, 1) send_references(mgi::Grid grid, Job job)
{
    const auto *rows = reinterpret_cast<const R *>(job.table);
    exchange(grid, job, [&](uint64_t i) -> const R & { return rows[origin(job, i)]; });
}

template <class R>
__global__ void __launch_bounds__(1024, 1) send_with_branches(mgi::Grid grid, Job job)
{
    const auto *rows = reinterpret_cast<const R *>(job.table);
    exchange(grid, job, [&](uint64_t i) -> R {
        if (job.way == in_branches && i % 3 == 0)
            return mgi::read_once(&rows[origin(job, i)]);
        if (job.way == in_branches && i % 3 == 1)
            return rows[i];
        R row = mgi::read_once(&rows[i]);
        if (job.way == first_of_two)
            row.bytes[0] += mgi::read_once(&rows[i / 2]).bytes[1] - rows[i / 2].bytes[1];
        if (job.way == changed)
            row.bytes[sizeof(R) - 1] = 0;
        return row;
    });
}

__global__ void __launch_bounds__(1024, 1) send_spans(mgi::Grid grid, Job job)
{
    char own[local_bytes];
    exchange(grid, job, [&](uint64_t i) {
        const mgi::Span span = span_at(job, i);
        if (job.way != on_stack)
            return span;
        memcpy(own, span.data, span.bytes);
        return mgi::Span{own, span.bytes};
    });
}

void receive_on_cpu(mgi_port_t *port, void *sum)
{
    const mgi_batch_t *batch = nullptr;
    for (mgi_status_t status;
         (status = mgi_port_receive(port, &batch)) != MGI_END && status >= 0;) {
        for (size_t i = 0; status == MGI_OK && i < batch->count; i++) {
            const mgi_span_t row = mgi_batch_row(batch, i);
            *static_cast<uint64_t *>(sum) += digest(row.data, row.bytes, batch->source);
        }
    }
}

/* Two sources on a GPU, and a third endpoint beside them or across PCIe. */
class Rig
{
public:
    Rig(int third, bool has_tiny_rings)
        : is_mixed_(third == MGI_CPU), noise_(table_bytes + spare_bytes)
    {
        const int devices[endpoints] = {0, 0, third}, senders[sources] = {0, 1};
        mgi_group_options_t members = MGI_GROUP_OPTIONS_INIT;
        members.endpoint_count = endpoints;
        members.devices = devices;
        mgi_channel_options_t options = MGI_CHANNEL_OPTIONS_INIT;
        options.sources = senders;
        options.source_count = sources;
        options.lanes = has_tiny_rings ? 4 : 8;
        options.slot_bytes = has_tiny_rings ? MGI_MAX_ROW_BYTES : 0;
        assert_ok(mgi_group_create(&members, &group_));
        assert_ok(mgi_channel_create(group_, &options, &channel_));
        for (size_t i = 0; i < noise_.size(); i++)
            noise_[i] = char(mgi_hash(i));
        assert_cuda(cudaMalloc(&sums_, endpoints * sizeof(*sums_)));
    }
    Rig(const Rig &) = delete;
    Rig &operator=(const Rig &) = delete;

    ~Rig()
    {
        cudaFree(sums_);
        mgi_channel_destroy(channel_);
        mgi_group_destroy(group_);
    }

    /* The table starts `offset` into an allocation that ends with it, for memcheck to guard. */
    void run(void (*kernel)(mgi::Grid, Job), Job job, size_t offset)
    {
        const size_t step = std::max({job.row_bytes, job.record_step, 1U});
        job.rows = std::min<uint64_t>(table_bytes / step, 20011);
        job.table = noise_.data() + offset;
        const std::vector<uint64_t> expected = expect(job);
        char *memory = nullptr;
        assert_cuda(cudaMalloc(&memory, offset + job.rows * step));
        assert_cuda(cudaMemcpy(memory, noise_.data(), offset + job.rows * step, cudaMemcpyDefault));
        job.table = memory + offset;
        job.sums = sums_;
        for (const uint64_t threads : {32, 96, 256, 1024}) {
            const std::vector<uint64_t> found = transfer(kernel, job, threads);
            if (found != expected)
                print_error("%zu bytes at %zu, way %d, %d threads\n", step, offset, job.way,
                            int(threads));
            assert_true(found == expected);
        }
        assert_cuda(cudaFree(memory));
    }

private:
    static std::vector<uint64_t> expect(const Job &job)
    {
        std::vector<uint64_t> sums(endpoints);
        std::vector<char> row;
        for (uint64_t i = 0; i < job.rows; i++) {
            const mgi::Span span = span_at(job, i);
            row.assign(static_cast<const char *>(span.data),
                       static_cast<const char *>(span.data) + span.bytes);
            if (job.way == changed)
                row.back() = 0;
            const uint64_t both =
                digest(row.data(), row.size(), 0) + digest(row.data(), row.size(), 1);
            for (int to = 0; to < endpoints; to++)
                sums[size_t(to)] += route(i) == to || route(i) == MGI_EVERY ? both : 0;
        }
        return sums;
    }

    std::vector<uint64_t> transfer(void (*kernel)(mgi::Grid, Job), const Job &job, uint64_t threads)
    {
        std::vector<uint64_t> sums(endpoints);
        uint64_t on_cpu = 0;
        mgi_transfer_t *transfer = nullptr;
        auto sending = mgi::bind(kernel, job);
        sending.block_threads = threads;
        assert_cuda(cudaMemset(sums_, 0, endpoints * sizeof(*sums_)));
        assert_ok(mgi_transfer_create(channel_, job.row_bytes ? job.row_bytes : MGI_RECORDS,
                                      nullptr, &transfer));
        if (is_mixed_)
            assert_ok(mgi_transfer_launch_cpu(transfer, receive_on_cpu, &on_cpu));
        assert_ok(mgi::launch(transfer, sending));
        assert_ok(mgi_transfer_wait(transfer, MGI_FOREVER));
        assert_ok(mgi_transfer_destroy(transfer));
        assert_cuda(cudaMemcpy(sums.data(), sums_, endpoints * sizeof(*sums_), cudaMemcpyDefault));
        sums.back() += on_cpu;
        return sums;
    }

    const bool is_mixed_;
    std::vector<char> noise_;
    mgi_group_t *group_ = nullptr;
    mgi_channel_t *channel_ = nullptr;
    unsigned long long *sums_ = nullptr;
};

template <class Check>
void on_every_rig(Check check)
{
    for (const int third : {0, MGI_CPU}) {
        for (const bool has_tiny_rings : {false, true}) {
            Rig rig(third, has_tiny_rings);
            check(rig);
        }
    }
}

template <class R>
void send_typed(void (*kernel)(mgi::Grid, Job), std::initializer_list<Way> ways)
{
    on_every_rig([&](Rig &rig) {
        for (const Way way : ways) {
            rig.run(kernel, {nullptr, 0, sizeof(R), 0, way, nullptr}, 0);
            rig.run(kernel, {nullptr, 0, sizeof(R), 0, way, nullptr}, alignof(R));
        }
    });
}

TEST(rows_that_are_read_once_arrive_at_any_size_and_alignment)
{
    send_typed<Row<37, 1>>(send_read_once<Row<37, 1>>, {in_order, gathered});
    send_typed<Row<128, 64>>(send_read_once<Row<128, 64>>, {in_order, gathered});
    send_typed<Row<4088, 8>>(send_read_once<Row<4088, 8>>, {in_order, gathered});
}

TEST(produce_may_return_a_reference)
{
    send_typed<Row<520, 4>>(send_references<Row<520, 4>>, {in_order, gathered});
}

TEST(a_row_is_sent_as_produce_left_it)
{
    send_typed<Row<100, 4>>(send_with_branches<Row<100, 4>>, {in_branches, first_of_two, changed});
}

TEST(spans_arrive_at_any_size_and_alignment)
{
    on_every_rig([](Rig &rig) {
        for (const uint32_t bytes : {12U, 17U, 32U, 36U, 64U, 250U, 511U, 520U, 1001U, 4096U}) {
            rig.run(send_spans, {nullptr, 0, bytes, 0, in_order, nullptr}, 0);
            rig.run(send_spans, {nullptr, 0, bytes, 0, gathered, nullptr}, 3);
        }
        for (const uint32_t step : {3U, 48U, 249U, 1100U, 3008U})
            rig.run(send_spans, {nullptr, 0, 0, step, in_order, nullptr}, 0);
    });
}

TEST(a_span_may_lie_in_local_memory)
{
    on_every_rig([](Rig &rig) {
        rig.run(send_spans, {nullptr, 0, local_bytes, 0, on_stack, nullptr}, 0);
        rig.run(send_spans, {nullptr, 0, 0, local_bytes, on_stack, nullptr}, 0);
    });
}

} // namespace

int main(int argc, char **argv)
{
    int gpus = 0;
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) {
        puts("skipped: there is no GPU");
        return EXIT_SKIPPED;
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const CMUnitTest tests[] = {
        cmocka_unit_test(rows_that_are_read_once_arrive_at_any_size_and_alignment),
        cmocka_unit_test(produce_may_return_a_reference),
        cmocka_unit_test(a_row_is_sent_as_produce_left_it),
        cmocka_unit_test(spans_arrive_at_any_size_and_alignment),
        cmocka_unit_test(a_span_may_lie_in_local_memory)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
