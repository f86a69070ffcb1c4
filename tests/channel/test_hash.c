/* The hash is part of the interface: data that was partitioned once must stay partitioned. */
#include "../support/check.h"

#include "channel/cpu/simd.h"

/* The first outputs of SplitMix64 from the seed 0, as its authors publish them. */
TEST(the_hash_is_splitmix64)
{
    assert_int_equal(mgi_hash(0), 0xe220a8397b1dcdafULL);
    assert_int_equal(mgi_hash(0x9e3779b97f4a7c15ULL), 0x6e789e6aa1b965f4ULL);
    assert_int_equal(mgi_hash(2 * 0x9e3779b97f4a7c15ULL), 0x06c45d188009454fULL);
}

TEST(bytes_hash_as_their_length_and_little_endian_words)
{
    assert_int_equal(mgi_hash_bytes("", 0), mgi_hash(0));
    assert_int_equal(mgi_hash_bytes("abcdefgh\xff", 9),
                     mgi_hash(mgi_hash(mgi_hash(9) ^ 0x6867666564636261ULL) ^ 0xff));
    assert_int_not_equal(mgi_hash_bytes("a", 1), mgi_hash_bytes("a\0", 2));
}

TEST(keys_with_any_power_of_two_stride_spread_evenly)
{
    enum { KEYS = 8192 };
    for (uint32_t count = 2; count <= 8; count++) {
        for (unsigned shift = 0; shift < 51; shift++) {
            unsigned picked[8] = {0};
            for (uint64_t key = 0; key < KEYS; key++)
                picked[mgi_hash_pick(mgi_hash(key << shift), count)]++;
            for (uint32_t i = 0; i < count; i++)
                assert_in_range(picked[i], KEYS / count * 85 / 100, KEYS / count * 115 / 100);
        }
    }
}

static char noise[16384];

TEST(every_instruction_set_picks_alike)
{
    static const size_t strides[] = {0, 8, 9, 16, 24, 64, 100};
    for (uint64_t widest = 0; widest < 3; widest++) {
        for (size_t i = 0; i < COUNT_OF(strides) * 70; i++) {
            const size_t stride = strides[i % COUNT_OF(strides)];
            const size_t count = i / COUNT_OF(strides);
            const uint32_t choices = 1 + (uint32_t)(mgi_hash(i) % 1024);
            int to[71];
            to[count] = -5;
            mgi_simd_choose(widest)->pick(noise + 1, stride, count, choices, to);
            for (size_t row = 0; row < count; row++) {
                uint64_t key;
                memcpy(&key, noise + 1 + row * stride, sizeof(key));
                assert_int_equal(to[row], mgi_hash_pick(mgi_hash(key), choices));
            }
            assert_int_equal(to[count], -5);
        }
    }
}

static void check_scatter(const mgi_simd_t *simd, size_t row_bytes, uint32_t size, uint64_t seed)
{
    enum { ROWS = 150, MOST = 9 };
    static _Alignas(256) char filled[MOST][16384], expected[MOST][16384];
    memset(filled, 0, sizeof(filled));
    mgi_outbox_t boxes[MOST] = {{0}};
    for (uint32_t i = 0; i < size; i++)
        boxes[i] = (mgi_outbox_t){.data = filled[i],
                                  .capacity = (uint32_t)(mgi_hash_more(seed, i) % ROWS)};
    int to[ROWS];
    for (uint64_t i = 0; i < ROWS; i++)
        to[i] = (seed + i) % 401 == 0 ? MGI_EVERY : (int)(mgi_hash_more(~seed, i) % size);

    uint32_t claimed[MOST] = {0};
    size_t taken = 0;
    for (; taken < ROWS && to[taken] != MGI_EVERY; taken++) {
        const int box = to[taken];
        if (claimed[box] == boxes[box].capacity)
            break;
        memcpy(expected[box] + claimed[box]++ * row_bytes, noise + taken * row_bytes, row_bytes);
    }
    assert_int_equal(simd->scatter(boxes, size, noise, row_bytes, to, ROWS), taken);
    for (uint32_t i = 0; i < size; i++) {
        assert_int_equal(boxes[i].claimed, claimed[i]);
        assert_memory_equal(filled[i], expected[i], claimed[i] * row_bytes);
        assert_memory_equal(filled[i] + boxes[i].capacity * row_bytes, (char[128]){0}, 128);
    }
}

TEST(every_instruction_set_scatters_alike_and_stays_inside_the_batch)
{
    static const size_t sizes[] = {4, 8, 13, 16, 32, 64, 100};
    for (uint64_t seed = 0; seed < 3000; seed++)
        check_scatter(mgi_simd_choose(seed % 3), sizes[seed % 7], 1 + (uint32_t)(seed / 3 % 9),
                      mgi_hash(seed));
}

int main(void)
{
    for (size_t i = 0; i < sizeof(noise); i++)
        noise[i] = (char)mgi_hash(i);
    const struct CMUnitTest hash[] = {
        cmocka_unit_test(the_hash_is_splitmix64),
        cmocka_unit_test(bytes_hash_as_their_length_and_little_endian_words),
        cmocka_unit_test(keys_with_any_power_of_two_stride_spread_evenly),
        cmocka_unit_test(every_instruction_set_picks_alike),
        cmocka_unit_test(every_instruction_set_scatters_alike_and_stays_inside_the_batch),
    };
    return cmocka_run_group_tests(hash, NULL, NULL);
}
