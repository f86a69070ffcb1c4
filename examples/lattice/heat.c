/*
 * Heat diffusion in a periodic box. Inner sites are computed while the halo travels.
 *
 * Usage: heat_cpu [ENDPOINTS], or heat_gpu; alone, or under `mgi run`.
 */
#include "place.h"

#include <math.h>

enum { SIDE = 36, STEPS = 50 };

#define RATE 0.125
#define TURN 6.283185307179586

typedef struct job {
    mgi_geometry_t geometry;
    double *now, *next;
    bool wants_inner;
    double height; /* Of the wave. */
} job_t;

/* A wave that diffusion only flattens. */
MGI_INLINE double wave(const mgi_geometry_t *geometry, mgi_site_t site)
{
    int64_t phase = 0;
    for (int i = 0; i < 3; i++)
        phase += geometry->origin[i] + site.at[i];
    return sin(TURN * (double)phase / SIDE);
}

MGI_INLINE void begin(const job_t *job, int64_t n)
{
    const mgi_site_t site = mgi_site_own(&job->geometry, n);
    job->now[mgi_site_index(&job->geometry, site)] = wave(&job->geometry, site);
}

MGI_INLINE void diffuse(const job_t *job, int64_t n)
{
    const mgi_geometry_t *geometry = &job->geometry;
    const mgi_site_t site = mgi_site_own(geometry, n);
    if (mgi_site_is_inner(geometry, site) != job->wants_inner)
        return;
    const int64_t own = mgi_site_index(geometry, site);
    double flow = 0;
    for (int face = 0; face < 6; face++)
        flow +=
            job->now[mgi_site_index(geometry, mgi_site_step(site, face / 2, face % 2 ? 1 : -1))] -
            job->now[own];
    job->next[own] = job->now[own] + RATE * flow;
}

MGI_INLINE void compare(const job_t *job, int64_t n)
{
    const mgi_site_t site = mgi_site_own(&job->geometry, n);
    job->next[n] = fabs(job->now[mgi_site_index(&job->geometry, site)] -
                        job->height * wave(&job->geometry, site));
}

static void step(mgi_halo_t *halo, job_t *jobs, int count)
{
    void *fields[MAX_PARTS];
    for (int i = 0; i < count; i++)
        fields[i] = jobs[i].now;
    check(mgi_halo_start(halo, MGI_EVERY, fields, NULL));
    for (int i = 0; i < count; i++) {
        job_t job = jobs[i];
        job.wants_inner = true;
        EACH_SITE(diffuse, job);
    }
    check(mgi_halo_finish(halo, MGI_EVERY, MGI_FOREVER));
    for (int i = 0; i < count; i++) {
        job_t job = jobs[i];
        EACH_SITE(diffuse, job);
        jobs[i].now = job.next;
        jobs[i].next = job.now;
    }
}

int main(int argc, char **argv)
{
    static job_t jobs[MAX_PARTS];
    const place_t place = take_place(argc, argv);
    mgi_lattice_options_t shape = MGI_LATTICE_OPTIONS_INIT;
    mgi_halo_field_t field = MGI_HALO_FIELD_INIT;
    mgi_halo_options_t faces = MGI_HALO_OPTIONS_INIT;
    mgi_lattice_t *lattice;
    mgi_halo_t *halo;
    for (int i = 0; i < 3; i++) {
        shape.extents[i] = SIDE;
        shape.depths[i] = 1;
    }
    field.site_bytes = sizeof(double);
    faces.highest_order = 1;
    check(mgi_lattice_create(place.group, &shape, &lattice));
    check(mgi_halo_create(lattice, &field, 1, &faces, &halo));

    for (int i = 0; i < place.count; i++) {
        job_t job = jobs[i];
        job.geometry.struct_size = sizeof(job.geometry);
        check(mgi_lattice_geometry(lattice, place.first + i, 0, &job.geometry));
        job.now = (double *)make_array(job.geometry.stored_sites * (int64_t)sizeof(double));
        job.next = (double *)make_array(job.geometry.stored_sites * (int64_t)sizeof(double));
        job.height = pow(1 - 6 * RATE * (1 - cos(TURN / SIDE)), STEPS);
        EACH_SITE(begin, job);
        jobs[i] = job;
    }
    for (int i = 0; i < STEPS; i++)
        step(halo, jobs, place.count);

    long double own_error = 0;
    for (int i = 0; i < place.count; i++) {
        job_t job = jobs[i];
        EACH_SITE(compare, job);
        own_error += add_up(job.next, job.geometry.own_sites);
        free_array(job.now);
        free_array(job.next);
    }
    const double error = add_over_ranks(&place, own_error) / (SIDE * SIDE * SIDE);
    if (place.first == 0)
        printf("after %d steps the wave is %.1e from the exact one, which is %s\n", STEPS, error,
               error < 1e-13 ? "right" : "wrong");
    check(mgi_halo_destroy(halo));
    check(mgi_lattice_destroy(lattice));
    check(mgi_group_destroy(place.group));
    return !(error < 1e-13);
}
