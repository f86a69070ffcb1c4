/* sum_by_key.cu on CPU endpoints. */
#include <mgi/cpu.h>

#include <stdio.h>
#include <string.h>

enum { ENDPOINTS = 4, SALES_EACH = 1 << 16, SHOPS = 1000 };

typedef struct sale {
    uint64_t shop, cents;
} sale_t;

static sale_t sales[ENDPOINTS][SALES_EACH];
static uint64_t totals[ENDPOINTS][SHOPS];

static mgi_status_t produce(void *port, const void **rows, size_t *count)
{
    *rows = sales[mgi_port_endpoint(port)];
    *count = SALES_EACH;
    return MGI_END;
}

static void route(void *port, const void *rows, size_t count, int *to)
{
    mgi_port_route(port, &((const sale_t *)rows)->shop, sizeof(sale_t), count, to);
}

static void consume(void *port, const mgi_batch_t *batch)
{
    const sale_t *rows = batch->rows;
    uint64_t *own = totals[mgi_port_endpoint(port)];
    for (size_t i = 0; i < batch->count; i++)
        own[rows[i].shop] += rows[i].cents;
}

static void sum_by_shop(mgi_port_t *port, void *context)
{
    (void)context;
    const mgi_exchange_t exchange = {sizeof(exchange), port, produce, route, consume};
    mgi_port_exchange(port, &exchange);
}

int main(void)
{
    static uint64_t expected[ENDPOINTS][SHOPS];
    for (uint64_t i = 0; i < (uint64_t)ENDPOINTS * SALES_EACH; i++) {
        const sale_t sale = {mgi_hash(i) % SHOPS, i % 9999};
        sales[i / SALES_EACH][i % SALES_EACH] = sale;
        expected[mgi_hash_pick(mgi_hash(sale.shop), ENDPOINTS)][sale.shop] += sale.cents;
    }

    mgi_group_options_t options = MGI_GROUP_OPTIONS_INIT;
    options.endpoint_count = ENDPOINTS;
    /* The arrays hold every endpoint's data, so ignore any launcher. */
    options.rank_count = 1;
    options.device_kind = MGI_DEVICE_CPU;
    mgi_group_t *group = NULL;
    mgi_channel_t *channel = NULL;
    mgi_transfer_t *transfer = NULL;
    const bool ran = mgi_group_create(&options, &group) == MGI_OK &&
                     mgi_channel_create(group, NULL, &channel) == MGI_OK &&
                     mgi_transfer_create(channel, sizeof(sale_t), NULL, &transfer) == MGI_OK &&
                     mgi_transfer_launch_cpu(transfer, sum_by_shop, NULL) == MGI_OK &&
                     mgi_transfer_wait(transfer, MGI_FOREVER) == MGI_OK;
    const bool right = ran && memcmp(totals, expected, sizeof(totals)) == 0;
    if (right)
        puts("every shop's total is right, and with its owner");
    else
        fprintf(stderr, "%s\n", ran ? "the totals are wrong" : mgi_last_error());

    mgi_transfer_destroy(transfer);
    mgi_channel_destroy(channel);
    mgi_group_destroy(group);
    return right ? 0 : 1;
}
