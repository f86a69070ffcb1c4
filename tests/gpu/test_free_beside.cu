/*
 * Another thread of the engine allocates and frees, as memory pools do, while transfers and
 * operators run. Each case runs in children that share GPU 0, since CUDA IPC needs processes.
 */
#include "../support/operators.h"
#include "../support/plans.h"

/* cmocka's macro has the name of a method of mgi::Port. */
#undef fail

#include <mgi/device.cuh>
#include <mgi/hash.h>

#include <atomic>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

extern "C" mgi_status_t mgi_ucx_probe(void); /* Its header is for C alone. */

namespace
{

constexpr uint64_t rows_each = 1 << 18, limit_ms = 30000;
constexpr int rounds = 20;

struct Case {
    const char *transport; /* From the first endpoint to the last. */
    const char *allowed;
    int ranks;
    bool has_relays;
    std::vector<int> devices; /* Of each rank. */
};

char id[MGI_GROUP_ID_BYTES];

__global__ void add_up(mgi::Grid grid, unsigned long long *total)
{
    mgi::Port port(grid);
    unsigned long long sum = 0;
    port.exchange(
        rows_each, [](uint64_t i) { return i; },
        [&](const uint64_t &row) { return port.owner(mgi_hash(row)); },
        [&](const uint64_t &row) { sum += row; });
    atomicAdd(total, sum);
}

class Churn
{
public:
    Churn() : thread([this] { run(); }) {}
    ~Churn()
    {
        is_over = true;
        thread.join();
    }

    /* So that no round passes for lack of frees. */
    void await_free() const
    {
        for (const int before = frees; frees == before;)
            usleep(100);
    }

private:
    void run()
    {
        for (; !is_over; frees++, usleep(500)) {
            void *gpu = nullptr, *host = nullptr;
            assert_int_equal(cudaMalloc(&gpu, 16 << 20), cudaSuccess);
            assert_int_equal(cudaMallocHost(&host, 1 << 20), cudaSuccess);
            assert_int_equal(cudaFree(gpu), cudaSuccess);
            assert_int_equal(cudaFreeHost(host), cudaSuccess);
        }
    }

    std::atomic<bool> is_over{false};
    std::atomic<int> frees{0};
    std::thread thread;
};

void assert_total(mgi_group_t *group, uint64_t own, uint64_t wanted)
{
    uint64_t sums[2] = {};
    assert_ok(mgi_group_all_gather(group, &own, sizeof(own), sums, 0));
    assert_int_equal(sums[0] + sums[1], wanted);
}

mgi_transfer_t *begin_transfer(mgi_channel_t *channel, uint64_t stall_ms)
{
    mgi_transfer_options_t options = MGI_TRANSFER_OPTIONS_INIT;
    mgi_transfer_t *transfer = nullptr;
    options.stall_ms = stall_ms;
    assert_ok(mgi_transfer_create(channel, sizeof(uint64_t), &options, &transfer));
    return transfer;
}

void run_transfers(mgi_group_t *group, mgi_channel_t *channel, const Churn &churn)
{
    unsigned long long *total = nullptr, found = 0;
    assert_int_equal(cudaMalloc(&total, sizeof(*total)), cudaSuccess);
    for (int round = 0; round < rounds; round++) {
        churn.await_free();
        assert_int_equal(cudaMemset(total, 0, sizeof(*total)), cudaSuccess);
        mgi_transfer_t *transfer = begin_transfer(channel, 0);
        assert_ok(mgi::launch(transfer, mgi::bind(add_up, total)));
        assert_ok(mgi_transfer_wait(transfer, MGI_FOREVER));
        assert_ok(mgi_transfer_destroy(transfer));
        assert_int_equal(cudaMemcpy(&found, total, sizeof(found), cudaMemcpyDefault), cudaSuccess);
        assert_total(group, found,
                     uint64_t(mgi_group_size(group)) * (rows_each * (rows_each - 1) / 2));
    }
}

void run_operators(mgi_group_t *group, mgi_channel_t *channel, int count, const Churn &churn)
{
    const uint64_t keys_in_all = uint64_t(mgi_group_size(group)) * rows_each;
    std::vector<mgi_table_t> tables(size_t(count), mgi_table_t{});
    std::vector<int64_t> keys(rows_each);
    int64_t next = int64_t{mgi_group_rank(group)} * count * int64_t{rows_each};
    for (mgi_table_t &table : tables) {
        lent_t lent;
        for (int64_t &key : keys)
            key = next++;
        const mgi_table_t own = lend(&lent, rows_each, keys.data(), nullptr, nullptr);
        assert_ok(mgi_table_copy(&own, 0, &table));
    }
    for (int round = 0; round < 2 * OPERATOR_COUNT; round++) {
        int64_t sum = 0;
        churn.await_free();
        assert_ok(sum_keys(round % OPERATOR_COUNT, channel, tables.data(), count, nullptr, &sum));
        assert_total(group, uint64_t(sum), keys_in_all * (keys_in_all - 1) / 2);
    }
    for (mgi_table_t &table : tables)
        mgi_table_release(&table);
}

/* The buffers are large enough for other processes to map them. */
void run_all_gather(mgi_group_t *group, mgi_channel_t *channel, int count)
{
    constexpr size_t words = 3 << 20, bytes = words * sizeof(uint64_t);
    std::vector<uint64_t> wanted(words * size_t(mgi_group_size(group))), found(wanted.size());
    std::vector<mgi_buffer_t> own(size_t(count), {nullptr, bytes});
    std::vector<mgi_buffer_t> all(size_t(count), {nullptr, wanted.size() * sizeof(uint64_t)});
    for (size_t i = 0; i < wanted.size(); i++)
        wanted[i] = mgi_hash(i);
    for (size_t i = 0; i < own.size(); i++) {
        const size_t endpoint = size_t(mgi_group_rank(group)) * own.size() + i;
        assert_int_equal(cudaMalloc(&own[i].data, bytes), cudaSuccess);
        assert_int_equal(cudaMalloc(&all[i].data, all[i].bytes), cudaSuccess);
        assert_int_equal(
            cudaMemcpy(own[i].data, &wanted[endpoint * words], bytes, cudaMemcpyDefault),
            cudaSuccess);
    }
    assert_ok(mgi_op_gather(channel, MGI_EVERY, own.data(), all.data(), nullptr, nullptr));
    for (const mgi_buffer_t &buffer : all) {
        assert_int_equal(cudaMemcpy(found.data(), buffer.data, buffer.bytes, cudaMemcpyDefault),
                         cudaSuccess);
        assert_true(found == wanted);
    }
}

mgi_channel_t *join(const Case &it, int rank, mgi_group_t **group)
{
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    mgi_channel_options_t paths = MGI_CHANNEL_OPTIONS_INIT;
    mgi_channel_t *channel = nullptr;
    const char *transport = nullptr;
    options.endpoint_count = it.devices.size();
    options.devices = it.devices.data();
    options.rank = uint64_t(rank);
    options.rank_count = uint64_t(it.ranks);
    options.id = it.ranks > 1 ? id : nullptr;
    mgi_plan_t *plan = it.has_relays ? plan_on(CIRCLE, 0, 0) : nullptr;
    paths.plan = plan;
    assert_ok(mgi_group_create(&options, group));
    assert_ok(mgi_channel_create(*group, &paths, &channel));
    mgi_plan_destroy(plan);
    assert_ok(mgi_channel_transport(channel, 0, mgi_group_size(*group) - 1, &transport));
    assert_string_equal(transport, it.transport);
    return channel;
}

void work_beside_frees(const Case &it, int rank)
{
    mgi_group_t *group = nullptr;
    mgi_channel_t *channel = join(it, rank, &group);
    {
        const Churn churn;
        run_transfers(group, channel, churn);
        run_operators(group, channel, int(it.devices.size()), churn);
        run_all_gather(group, channel, int(it.devices.size()));
    }
    assert_ok(mgi_channel_destroy(channel));
    assert_ok(mgi_group_destroy(group));
}

/* The operators' kernel returns while it waits, and so lets the frees end. */
void copy_beside_frees(const Case &it, int rank)
{
    mgi_group_t *group = nullptr;
    setenv("MGI_COPY_ENGINE", "on", 1);
    mgi_channel_t *channel = join(it, rank, &group);
    const Churn churn;
    run_operators(group, channel, int(it.devices.size()), churn);
}

__global__ void send_without_end(mgi::Grid grid)
{
    mgi::Port port(grid);
    port.exchange(
        UINT64_MAX / 2, [](uint64_t i) { return i; },
        [&](const uint64_t &row) { return port.owner(mgi_hash(row)); }, [](const uint64_t &) {});
}

void free_beside_copies(const Case &it, int rank)
{
    mgi_group_t *group = nullptr;
    void *spare = nullptr;
    setenv("MGI_COPY_ENGINE", "on", 1);
    mgi_transfer_t *transfer = begin_transfer(join(it, rank, &group), 1000);
    assert_int_equal(cudaMalloc(&spare, 16 << 20), cudaSuccess);
    assert_ok(mgi::launch(transfer, mgi::bind(send_without_end)));
    assert_int_equal(cudaFree(spare), cudaSuccess);
    assert_error(mgi_transfer_wait(transfer, MGI_FOREVER), MGI_ERR_STALLED, "A cudaFree");
}

/* Two ranks as threads. Rank 0 has launched, and its kernel waits for rank 1. */
struct HalfLaunched {
    mgi_transfer_t *transfers[2] = {};
    cudaStream_t streams[2] = {};
    unsigned long long *total = nullptr;
    void *spare = nullptr;

    HalfLaunched()
    {
        const Case threads = {"shm", nullptr, 2, false, {0}};
        mgi_group_t *groups[2] = {};
        mgi_channel_t *channels[2] = {};
        std::thread other([&] { channels[1] = join(threads, 1, &groups[1]); });
        channels[0] = join(threads, 0, &groups[0]);
        other.join();
        assert_int_equal(cudaMalloc(&total, sizeof(*total)), cudaSuccess);
        assert_int_equal(cudaMalloc(&spare, 16 << 20), cudaSuccess);
        for (int rank = 0; rank < 2; rank++) {
            assert_int_equal(cudaStreamCreateWithFlags(&streams[rank], cudaStreamNonBlocking),
                             cudaSuccess);
            transfers[rank] = begin_transfer(channels[rank], 1000);
        }
        launch(0);
    }

    void launch(int rank)
    {
        auto bound = mgi::bind(add_up, total);
        bound.stream = streams[rank];
        bound.sms = 4;
        assert_ok(mgi::launch(transfers[rank], bound));
    }
};

void free_before_launching(const Case &, int)
{
    const HalfLaunched ranks;
    assert_int_equal(cudaFree(ranks.spare), cudaSuccess);
    for (mgi_transfer_t *transfer : ranks.transfers)
        assert_error(mgi_transfer_wait(transfer, MGI_FOREVER), MGI_ERR_STALLED,
                     "endpoint 1 cannot launch");
}

void launch_late(const Case &, int)
{
    HalfLaunched ranks;
    sleep(3);
    ranks.launch(1);
    for (mgi_transfer_t *transfer : ranks.transfers)
        assert_ok(mgi_transfer_wait(transfer, MGI_FOREVER));
}

/* Gives whether every child exited with 0. The parent never starts CUDA. */
bool run(const Case &it, void (*body)(const Case &, int))
{
    assert_ok(mgi_group_id_create(nullptr, id));
    fflush(nullptr);
    for (int rank = 0; rank < it.ranks; rank++) {
        if (fork() != 0)
            continue;
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        if (it.allowed)
            setenv("MGI_TRANSPORTS", it.allowed, 1);
        alarm(4 * limit_ms / 1000);
        body(it, rank);
        fflush(nullptr);
        _exit(0);
    }
    bool has_passed = true;
    for (int ending = 0; wait(&ending) > 0;)
        has_passed &= ending == 0;
    return has_passed;
}

void leave_skipped()
{
    printf("skipped: %s\n", mgi_last_error());
    fflush(nullptr);
    _exit(EXIT_SKIPPED);
}

void look_for_gpu(const Case &it, int)
{
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    mgi_group_t *group = nullptr;
    options.endpoint_count = options.rank_count = 1;
    options.devices = it.devices.data();
    if (mgi_group_create(&options, &group) == MGI_ERR_NO_DEVICE)
        leave_skipped();
}

void look_for_ucx(const Case &, int)
{
    if (mgi_ucx_probe() != MGI_OK)
        leave_skipped();
}

void frees_stall_nothing(void **state)
{
    const Case &it = *static_cast<const Case *>(*state);
    if (strcmp(it.transport, "ucx") == 0 && !run(it, look_for_ucx))
        skip();
    assert_true(run(it, work_beside_frees));
}

TEST(a_rank_that_cannot_launch_is_named)
{
    assert_true(run({nullptr, nullptr, 1, false, {}}, free_before_launching));
}

TEST(a_rank_that_is_only_late_is_waited_for)
{
    assert_true(run({nullptr, nullptr, 1, false, {}}, launch_late));
}

TEST(a_free_that_blocks_the_copy_engine_is_named)
{
    assert_true(run({"peer", nullptr, 1, false, {0, 0}}, free_beside_copies));
}

TEST(frees_stall_no_operator_on_the_copy_engine)
{
    assert_true(run({"ipc", nullptr, 2, false, {0}}, copy_beside_frees));
}

} // namespace

int main()
{
    Case cases[] = {{"peer", nullptr, 1, false, {0, 0}},
                    {"host", "host", 1, false, {0, 0}},
                    {"ipc", nullptr, 2, false, {0}},
                    {"shm", "shm", 2, false, {0}},
                    {"tcp", "tcp", 2, false, {0}},
                    {"ucx", "ucx", 2, false, {0}},
                    {"peer", nullptr, 1, true, {0, 0, 0, 0}},
                    {"ipc", nullptr, 2, true, {0, 0}}};
    std::vector<std::string> names;
    std::vector<CMUnitTest> tests = {cmocka_unit_test(a_rank_that_cannot_launch_is_named),
                                     cmocka_unit_test(a_rank_that_is_only_late_is_waited_for),
                                     cmocka_unit_test(a_free_that_blocks_the_copy_engine_is_named),
                                     cmocka_unit_test(frees_stall_no_operator_on_the_copy_engine)};
    names.reserve(COUNT_OF(cases));
    for (Case &it : cases) {
        names.push_back(std::string("frees_stall_nothing_over_") + it.transport +
                        (it.has_relays ? "_with_relays" : ""));
        tests.push_back({names.back().c_str(), frees_stall_nothing, nullptr, nullptr, &it});
    }
    setenv("MGI_NETWORK_IFACES", "lo", 1);
    setenv("MGI_TIMEOUT_MS", std::to_string(limit_ms).c_str(), 1);
    if (!run(cases[0], look_for_gpu))
        return EXIT_SKIPPED;
    return _cmocka_run_group_tests("free_beside", tests.data(), tests.size(), nullptr, nullptr);
}
