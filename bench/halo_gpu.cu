/*
 * A halo's update on one GPU, against a CUDA graph that packs, copies and unpacks each segment, and
 * against a plain copy of as many bytes.
 *
 * Usage: halo_gpu ENDPOINTS EXTENT SITE_BYTES
 * Prints each contestant's name and median time in microseconds. It fails if a site is wrong.
 */
#include "work/cuda_support.cuh"
#include "work/field.h"
#include "work/workload.h"

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

namespace
{

constexpr int updates = 20, rounds = 9, threads = 256;

void insist(bool ok)
{
    if (!ok)
        std::exit(1);
}

void check(cudaError_t error)
{
    insist(cuda_succeeded(error, "run the benchmark"));
}

struct Box {
    char *first;
    uint32_t run_words, rows, planes, words;
    int64_t row_stride;
    int64_t width;
};

template <class Word, bool Packs>
__global__ void move_box(Box box, Word *packed)
{
    const uint32_t word = blockIdx.x * threads + threadIdx.x;
    if (word >= box.words)
        return;
    const uint32_t run = word / box.run_words, plane = run / box.rows;
    const int64_t row =
        (plane / box.planes * box.width + plane % box.planes) * box.width + run % box.rows;
    Word *site = reinterpret_cast<Word *>(box.first + row * box.row_stride) + word % box.run_words;
    if (Packs)
        packed[word] = *site;
    else
        *site = packed[word];
}

/* A segment's steps follow each other, and segments are shared out among `branches` chains. */
class Graph
{
public:
    Graph(const site_field_t &field, size_t branches) : field_(field), tails_(branches)
    {
        mgi_segment_t segment = MGI_SEGMENT_INIT;
        size_t count = 0;
        check(cudaGraphCreate(&graph_, 0));
        for (size_t i = 0; mgi_lattice_segment(field.lattice, 0, i, &segment) == MGI_OK; i++) {
            for (int endpoint = 0; endpoint < field.world->size; endpoint++) {
                mgi_lattice_segment(field.lattice, endpoint, i, &segment);
                add_segment(tails_[count++ % branches], endpoint, segment);
            }
        }
        check(cudaGraphInstantiate(&runnable_, graph_, 0));
    }

    void run(cudaStream_t stream) const { check(cudaGraphLaunch(runnable_, stream)); }

private:
    using Tail = std::vector<cudaGraphNode_t>;

    void add_kernel(Tail &tail, bool packs, int endpoint, mgi_site_t first,
                    const mgi_segment_t &segment, void *packed)
    {
        const mgi_geometry_t *geometry = &field_.geometries[endpoint];
        const auto bytes = static_cast<int64_t>(field_.site_bytes);
        const int64_t word = bytes % 16 ? 8 : 16, width = geometry->extents[0] + 2;
        Box box = {static_cast<char *>(field_.data[endpoint]) +
                       mgi_site_index(geometry, first) * bytes,
                   static_cast<uint32_t>(segment.extents[0] * bytes / word),
                   static_cast<uint32_t>(segment.extents[1]),
                   static_cast<uint32_t>(segment.extents[2]),
                   static_cast<uint32_t>(segment.sites * bytes / word),
                   width * bytes,
                   width};
        void *const kernels[2][2] = {{reinterpret_cast<void *>(move_box<uint64_t, false>),
                                      reinterpret_cast<void *>(move_box<uint64_t, true>)},
                                     {reinterpret_cast<void *>(move_box<uint4, false>),
                                      reinterpret_cast<void *>(move_box<uint4, true>)}};
        void *arguments[] = {&box, &packed};
        const cudaKernelNodeParams launch = {kernels[word == 16][packs],
                                             (box.words + threads - 1) / threads,
                                             threads,
                                             0,
                                             arguments,
                                             nullptr};
        cudaGraphNode_t node = nullptr;
        check(cudaGraphAddKernelNode(&node, graph_, tail.data(), tail.size(), &launch));
        tail = {node};
    }

    /* An endpoint that is its own neighbour needs no copy. */
    void add_segment(Tail &tail, int endpoint, const mgi_segment_t &segment)
    {
        const size_t bytes = static_cast<size_t>(segment.sites) * field_.site_bytes;
        mgi_site_t source = segment.first;
        void *out = nullptr, *in = nullptr;
        for (int i = 0; i < MGI_MAX_DIMENSIONS; i++)
            source.at[i] -= segment.direction.along[i] * field_.geometries[endpoint].extents[i];
        check(cudaMalloc(&out, bytes));
        add_kernel(tail, true, segment.neighbour, source, segment, in = out);
        if (segment.neighbour != endpoint) {
            cudaGraphNode_t node = nullptr;
            check(cudaMalloc(&in, bytes));
            check(cudaGraphAddMemcpyNode1D(&node, graph_, tail.data(), tail.size(), in, out, bytes,
                                           cudaMemcpyDeviceToDevice));
            tail = {node};
        }
        add_kernel(tail, false, endpoint, segment.first, segment, in);
    }

    const site_field_t &field_;
    std::vector<Tail> tails_;
    cudaGraph_t graph_ = nullptr;
    cudaGraphExec_t runnable_ = nullptr;
};

struct Contestant {
    const char *name;
    std::function<void()> update;
    bool fills_halos;
    std::vector<double> seconds = {};
};

void verify(const site_field_t &field, const Contestant &contestant, cudaStream_t stream,
            uint64_t seed)
{
    bool is_right = true;
    for (int i = 0; i < field.world->size; i++)
        insist(field_fill(&field, i, seed));
    contestant.update();
    check(cudaStreamSynchronize(stream));
    for (int i = 0; i < field.world->size; i++)
        insist(field_check(&field, i, seed, &is_right));
    insist(is_right || print_failure("%s left a wrong site", contestant.name));
}

void race(const site_field_t &field, std::vector<Contestant> &contestants, cudaStream_t stream)
{
    uint64_t seed = 0;
    for (const Contestant &contestant : contestants) {
        if (contestant.fills_halos)
            verify(field, contestant, stream, ++seed);
    }
    for (int round = 0; round < rounds; round++) {
        for (Contestant &contestant : contestants) {
            const double began = seconds_now();
            for (int i = 0; i < updates; i++)
                contestant.update();
            check(cudaStreamSynchronize(stream));
            contestant.seconds.push_back((seconds_now() - began) / updates);
        }
    }
    for (Contestant &contestant : contestants)
        std::printf("%s %.1f\n", contestant.name, median(contestant.seconds.data(), rounds) * 1e6);
}

} // namespace

int main(int argc, char **argv)
{
    static world_t world;
    static site_field_t field;
    const auto number = [&](int i) { return argc == 4 ? std::strtoull(argv[i], nullptr, 10) : 0; };
    insist((number(3) && number(3) % 8 == 0) ||
           print_failure("usage: halo_gpu ENDPOINTS EXTENT SITE_BYTES"));
    if (!world_open_group(&world, static_cast<int>(number(1)), 1, MGI_DEVICE_CUDA))
        return 77;
    insist(world.devices[0] == world.devices[world.count - 1] ||
           print_failure("set CUDA_VISIBLE_DEVICES to one GPU"));
    insist(field_open(&field, &world, number(2), number(3)));

    const size_t bytes = field.halo_bytes * static_cast<size_t>(world.size);
    const Graph chain(field, 1), eight(field, 8), wide(field, 32),
        free(field, 80 * static_cast<size_t>(world.size));
    cudaStream_t stream = nullptr;
    char *plain = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc(&plain, 2 * bytes));
    check(cudaMemcpy(plain, field.data[0], std::min(bytes, field.halo_bytes), cudaMemcpyDefault));
    std::vector<Contestant> contestants = {
        {"mgi",
         [&] {
             insist(succeeded(mgi_halo_start(field.halo, MGI_EVERY, field.data, stream)) &&
                    succeeded(mgi_halo_finish(field.halo, MGI_EVERY, MGI_FOREVER)));
         },
         true},
        {"one-chain", [&] { chain.run(stream); }, true},
        {"8-chains", [&] { eight.run(stream); }, true},
        {"32-chains", [&] { wide.run(stream); }, true},
        {"a-chain-each", [&] { free.run(stream); }, true},
        {"copy",
         [&] { check(cudaMemcpyAsync(plain + bytes, plain, bytes, cudaMemcpyDefault, stream)); },
         false}};
    race(field, contestants, stream);
    field_close(&field);
    return world_close(&world) ? 0 : 1;
}
