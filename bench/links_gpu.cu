/*
 * How much of a real link a kernel fills, by stores or with --copy-engine. One GPU sends
 * hash-routed rows across PCIe, to CPU endpoints. The limit is a copy to pinned memory.
 *
 * A core cannot read rows at the link's rate. So the timed runs only count them, and one more
 * run of each case checks every word.
 */
#include "contest.cuh"
#include "held_sms.cuh"
#include "row_types.cuh"

#include <mgi/cpu.h>

namespace
{

constexpr uint64_t total_bytes = uint64_t{1} << 30;
constexpr size_t rounds = 5;
constexpr double full_share = 0.85;

struct Receivers {
    bool checks;
    digest_t received[MAX_ENDPOINTS];
};

void receive(mgi_port_t *port, void *argument)
{
    auto *all = static_cast<Receivers *>(argument);
    digest_t own = {0, 0};
    const mgi_batch_t *batch = nullptr;
    for (mgi_status_t status;
         (status = mgi_port_receive(port, &batch)) != MGI_END && status >= 0;) {
        own.rows += status == MGI_OK ? batch->count : 0;
        for (size_t i = 0; status == MGI_OK && all->checks && i < batch->count; i++)
            own.sum += row_sum(mgi_batch_row(batch, i));
    }
    all->received[mgi_port_endpoint(port)] = own;
}

/* In GB/s; 0 on failure. */
struct Rates {
    double own, copy;
};

class Link
{
public:
    Link(int destinations, bool copies) : destinations_(destinations)
    {
        std::vector<int> devices(size_t(destinations) + 1, MGI_CPU), numbers;
        devices[0] = 0;
        for (int i = 0; i <= destinations; i++)
            numbers.push_back(i);
        mgi_group_options_t members = MGI_GROUP_OPTIONS_INIT;
        members.endpoint_count = devices.size();
        members.devices = devices.data();
        mgi_channel_options_t ends = MGI_CHANNEL_OPTIONS_INIT;
        ends.sources = numbers.data();
        ends.source_count = 1;
        ends.copy_engine = copies ? MGI_COPY_ENGINE_ON : MGI_COPY_ENGINE_OFF;
        ends.destinations = numbers.data() + 1;
        ends.destination_count = size_t(destinations);
        table().data = static_cast<char *>(backend_cuda.allocate(0, total_bytes));
        table().offsets = static_cast<uint64_t *>(
            backend_cuda.allocate(0, (total_bytes / MEAN_RECORD_BYTES + 1) * sizeof(uint64_t)));
        table().received = static_cast<digest_t *>(backend_cuda.allocate(0, sizeof(digest_t)));
        if (table().data && table().offsets && table().received &&
            cuda_succeeded(cudaMallocHost(&pinned_, total_bytes), "pin memory") &&
            succeeded(mgi_group_create(&members, &group_)))
            succeeded(mgi_channel_create(group_, &ends, &channel_));
    }
    Link(const Link &) = delete;
    Link &operator=(const Link &) = delete;

    ~Link()
    {
        mgi_channel_destroy(channel_);
        mgi_group_destroy(group_);
        cudaFreeHost(pinned_);
        backend_cuda.release(table().data);
        backend_cuda.release(table().offsets);
        backend_cuda.release(table().received);
    }

    bool make_rows(const RowType &type)
    {
        const row_spec_t spec = {type.bytes, mgi_hash(type.bytes), 0};
        job_.row_bytes = type.bytes;
        table().rows = total_bytes / (type.bytes ? type.bytes : MEAN_RECORD_BYTES);
        expected_.assign(size_t(destinations_), digest_t{0, 0});
        return channel_ &&
               backend_cuda.make_table(0, &table(), &spec, destinations_, expected_.data());
    }

    /* They take turns, since other work on the host changes the link's rate. */
    Rates measure(const RowType &type, uint32_t sms)
    {
        double own[rounds], copy[rounds];
        job_.sms = sms;
        if (run(type, true) == 0)
            return {};
        for (size_t i = 0; i < rounds; i++) {
            own[i] = run(type, false);
            copy[i] = timed([&] { return backend_cuda.copy(pinned_, table().data, total_bytes); });
            if (own[i] == 0 || copy[i] == 0)
                return {};
        }
        return {total_bytes / median(own, rounds) / 1e9, total_bytes / median(copy, rounds) / 1e9};
    }

private:
    table_t &table() { return job_.tables[0]; }

    double run(const RowType &type, bool checks)
    {
        Receivers receivers = {checks, {}};
        mgi_transfer_t *transfer = nullptr;
        const double seconds = timed([&] {
            return succeeded(mgi_transfer_create(channel_, type.bytes ? type.bytes : MGI_RECORDS,
                                                 nullptr, &transfer)) &&
                   succeeded(mgi_transfer_launch_cpu(transfer, receive, &receivers)) &&
                   succeeded(type.launch(transfer, &job_)) &&
                   succeeded(mgi_transfer_wait(transfer, MGI_FOREVER));
        });
        mgi_transfer_destroy(transfer);
        for (size_t i = 0; seconds != 0 && i < expected_.size(); i++) {
            const digest_t &found = receivers.received[i + 1];
            if (found.rows != expected_[i].rows || (checks && found.sum != expected_[i].sum))
                return print_failure("endpoint %zu got wrong rows of %s", i + 1, type.name.c_str());
        }
        return seconds;
    }

    int destinations_;
    void *pinned_ = nullptr;
    mgi_group_t *group_ = nullptr;
    mgi_channel_t *channel_ = nullptr;
    exchange_job_t job_ = {};
    std::vector<digest_t> expected_;
};

void print(const std::string &name, int destinations, Rates rates, uint32_t sms)
{
    cudaDeviceProp gpu{};
    cudaGetDeviceProperties(&gpu, 0);
    printf(R"({"case": "pcie-%s-to-%d", "unit": "GB/s", "mgi": %.1f, "peer": %.1f, )"
           R"("peer_name": "pinned copy", "speedup": %.3f, "sms": %u, "hardware": "%s"})"
           "\n",
           name.c_str(), destinations, rates.own, rates.copy, rates.own / rates.copy,
           sms ? sms : unsigned(gpu.multiProcessorCount), gpu.name);
    fflush(stdout);
}

bool find_fewest_sms(Link &link, const RowType &type, const std::string &name, int destinations)
{
    cudaDeviceProp gpu{};
    cudaGetDeviceProperties(&gpu, 0);
    const int most = std::min(32, gpu.multiProcessorCount - 4);
    Rates rates = {0, 1};
    int sms = 0;
    while (rates.own < full_share * rates.copy && sms < most) {
        sms += sms < 8 ? 1 : 4;
        const Hold hold(gpu, sms);
        rates = link.measure(type, uint32_t(sms));
        if (rates.own == 0 || !hold.holds())
            return print_failure("the search for the fewest SMs failed at %d", sms);
    }
    print(name + "-fewest-sms", destinations, rates, uint32_t(sms));
    return true;
}

} // namespace

int main(int argc, char **argv)
{
    const bool copies = argc > 1 && strcmp(argv[1], "--copy-engine") == 0;
    if (!choose_gpu(2 * total_bytes))
        return skipped;
    for (const int destinations : {3, 7, 14}) {
        Link link(destinations, copies);
        for (const RowType &type : row_types(argc - 1 - copies, argv + 1 + copies)) {
            const std::string name = (copies ? "copy-engine-" : "") + type.name;
            const Rates rates = link.make_rows(type) ? link.measure(type, 0) : Rates{};
            if (rates.own == 0)
                return 1;
            print(name, destinations, rates, 0);
            if (destinations == 7 && type.name == "16B" &&
                !find_fewest_sms(link, type, name, destinations))
                return 1;
        }
    }
    return 0;
}
