/* A group-by over four endpoints: each sale goes to the owner of its shop, who adds it up. */
#include <cstdio>

#include <mgi/device.cuh>

struct alignas(16) Sale {
    uint64_t shop, cents;
};

// Each endpoint has `count` sales, and one total for each of `shops`.
__global__ void sum_by_shop(mgi::Grid grid, const Sale *sales, uint64_t count,
                            unsigned long long *totals, uint64_t shops)
{
    mgi::Port port(grid);
    sales += port.endpoint() * count;
    totals += port.endpoint() * shops;
    port.exchange(
        count, [&](uint64_t i) { return mgi::read_once(&sales[i]); },          // produce
        [&](const Sale &sale) { return port.owner(mgi_hash(sale.shop)); },     // route
        [&](const Sale &sale) { atomicAdd(&totals[sale.shop], sale.cents); }); // consume
}

mgi_status_t run(mgi_channel_t *channel, const Sale *sales, uint64_t count,
                 unsigned long long *totals, uint64_t shops)
{
    mgi_transfer_t *transfer = nullptr;
    mgi_status_t status = mgi_transfer_create(channel, sizeof(Sale), nullptr, &transfer);
    if (status == MGI_OK)
        status = mgi::launch(transfer, mgi::bind(sum_by_shop, sales, count, totals, shops));
    if (status == MGI_OK)
        status = mgi_transfer_wait(transfer, MGI_FOREVER);
    mgi_transfer_destroy(transfer);
    return status;
}

constexpr uint32_t endpoints = 4;
constexpr uint64_t sales_each = 1 << 20;
constexpr uint64_t shop_count = 1000;

static bool sum_and_check(mgi_channel_t *channel, Sale *sales, unsigned long long *totals)
{
    static unsigned long long expected[endpoints * shop_count];
    memset(totals, 0, sizeof(expected));
    for (uint64_t i = 0; i < endpoints * sales_each; i++) {
        sales[i] = {mgi_hash(i) % shop_count, i % 9999};
        const uint32_t owner = mgi_hash_pick(mgi_hash(sales[i].shop), endpoints);
        expected[owner * shop_count + sales[i].shop] += sales[i].cents;
    }
    if (run(channel, sales, sales_each, totals, shop_count) != MGI_OK) {
        fprintf(stderr, "%s\n", mgi_last_error());
        return false;
    }
    const bool right = memcmp(totals, expected, sizeof(expected)) == 0;
    puts(right ? "every shop's total is right, and with its owner" : "the totals are wrong");
    return right;
}

int main()
{
    const int devices[endpoints] = {0, 0, 0, 0};
    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    options.endpoint_count = endpoints;
    options.devices = devices;
    options.rank_count = 1; // The arrays hold every endpoint's data, so ignore any launcher.

    mgi_group_t *group = nullptr;
    mgi_channel_t *channel = nullptr;
    mgi_status_t status = mgi_group_create(&options, &group);
    if (status == MGI_OK)
        status = mgi_channel_create(group, nullptr, &channel);
    if (status != MGI_OK) {
        fprintf(stderr, "%s%s\n", status == MGI_ERR_NO_DEVICE ? "skipped: " : "", mgi_last_error());
        mgi_group_destroy(group);
        return status == MGI_ERR_NO_DEVICE ? 77 : 1;
    }

    Sale *sales = nullptr;
    unsigned long long *totals = nullptr;
    cudaMallocManaged(&sales, endpoints * sales_each * sizeof(Sale));
    cudaMallocManaged(&totals, endpoints * shop_count * sizeof(*totals));
    if (!sales || !totals)
        fputs("there is no memory for the sales\n", stderr);
    const bool right = sales && totals && sum_and_check(channel, sales, totals);

    cudaFree(sales);
    cudaFree(totals);
    mgi_channel_destroy(channel);
    mgi_group_destroy(group);
    return right ? 0 : 1;
}
