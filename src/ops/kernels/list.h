/*
 * Every operator kernel, with the type of its one argument, which starts with the item count. No
 * kernel waits for another block or endpoint.
 */
#ifndef MGI_OPS_KERNELS_LIST_H
#define MGI_OPS_KERNELS_LIST_H

#include "ops/kernels/convert.h"
#include "ops/kernels/group.h"
#include "ops/kernels/indexes.h"
#include "ops/kernels/route.h"
#include "ops/kernels/take.h"

/* These are written once for both devices, as mgi_NAME_work(). */
#define MGI_PORTABLE_KERNELS(X)                                                                    \
    X(bloom_add, mgi_bloom_add_args_t)                                                             \
    X(cast, mgi_cast_args_t)                                                                       \
    X(check_offsets, mgi_check_offsets_args_t)                                                     \
    X(check_views, mgi_check_views_args_t)                                                         \
    X(convert, mgi_convert_args_t)                                                                 \
    X(copies, mgi_copies_args_t)                                                                   \
    X(count_bits, mgi_count_bits_args_t)                                                           \
    X(elements, mgi_elements_args_t)                                                               \
    X(extract, mgi_extract_args_t)                                                                 \
    X(finish, mgi_finish_args_t)                                                                   \
    X(index, mgi_index_args_t)                                                                     \
    X(make_views, mgi_make_views_args_t)                                                           \
    X(pack_flags, mgi_flags_args_t)                                                                \
    X(parents, mgi_parents_args_t)                                                                 \
    X(route, mgi_route_args_t)                                                                     \
    X(route_by_hash, mgi_route_args_t)                                                             \
    X(route_by_owner, mgi_route_args_t)                                                            \
    X(route_with_extras, mgi_route_args_t)                                                         \
    X(run_starts, mgi_run_starts_args_t)                                                           \
    X(sample, mgi_sample_args_t)                                                                   \
    X(sketch, mgi_sketch_args_t)                                                                   \
    X(split_hot, mgi_split_hot_args_t)                                                             \
    X(take, mgi_take_args_t)                                                                       \
    X(take_wide, mgi_take_wide_args_t)                                                             \
    X(unpack_flags, mgi_flags_args_t)                                                              \
    X(validity, mgi_validity_args_t)

/* These are portable too, and are compiled for each normal form. */
#define MGI_FORMS(X, name, type)                                                                   \
    X(name##_0, type) X(name##_1, type) X(name##_2, type) X(name##_4, type)
#define MGI_GROUP_KERNELS(X) MGI_FORMS(X, group, mgi_group_args_t)
#define MGI_JOIN_KERNELS(X)                                                                        \
    MGI_FORMS(X, insert, mgi_insert_args_t) MGI_FORMS(X, probe, mgi_probe_args_t)

/* These have separate code for each device. */
#define MGI_PARTITION_KERNELS(X)                                                                   \
    X(count, mgi_count_args_t)                                                                     \
    X(scatter, mgi_scatter_args_t)                                                                 \
    X(scatter_runs, mgi_scatter_runs_args_t)
#define MGI_GPU_KERNELS(X) X(scan, mgi_count_args_t) X(scatter_long_runs, mgi_scatter_runs_args_t)

#define MGI_CPU_KERNELS(X)                                                                         \
    MGI_PORTABLE_KERNELS(X) MGI_GROUP_KERNELS(X) MGI_JOIN_KERNELS(X) MGI_PARTITION_KERNELS(X)
#define MGI_KERNELS(X) MGI_CPU_KERNELS(X) MGI_GPU_KERNELS(X)

#define MGI_FOR_FORM(name, form)                                                                   \
    MGI_WORK void mgi_##name##_##form##_work(const mgi_##name##_args_t *args, mgi_range_t range)   \
    {                                                                                              \
        mgi_##name(form, args, range);                                                             \
    }
#define MGI_FOR_FORMS(name)                                                                        \
    MGI_FOR_FORM(name, 0) MGI_FOR_FORM(name, 1) MGI_FOR_FORM(name, 2) MGI_FOR_FORM(name, 4)
MGI_FOR_FORMS(group)
MGI_FOR_FORMS(insert)
MGI_FOR_FORMS(probe)

#endif
