/*
 * The mean plaquette of an SU(3) gauge field in four dimensions: of the unit field, of a random
 * field, and of the random field after a random gauge transformation. It prints them as JSON.
 *
 * Usage: plaquette_cpu [ENDPOINTS], or plaquette_gpu; alone, or under `mgi run`.
 */
#include "place.h"
#include "su3.h"

typedef struct links {
    su3_t along[4];
} links_t;

typedef struct job {
    mgi_geometry_t geometry;
    links_t *links;
    su3_t *gauge;
    double *sums; /* One for each own site. */
    double spread;
} job_t;

/* A site's numbers depend only on where it is in the whole lattice, however that is split. */
MGI_INLINE void draw(const job_t *job, int64_t n)
{
    const mgi_site_t site = mgi_site_own(&job->geometry, n);
    const int64_t own = mgi_site_index(&job->geometry, site);
    const uint64_t seed = 5 * (uint64_t)mgi_site_global(&job->geometry, site);
    for (int mu = 0; mu < 4; mu++)
        job->links[own].along[mu] = su3_random(mgi_hash(seed + (uint64_t)mu), job->spread);
    job->gauge[own] = su3_random(mgi_hash(seed + 4), 100);
}

MGI_INLINE int64_t ahead(const job_t *job, mgi_site_t site, int mu)
{
    return mgi_site_index(&job->geometry, mgi_site_step(site, mu, 1));
}

MGI_INLINE void transform(const job_t *job, int64_t n)
{
    const mgi_site_t site = mgi_site_own(&job->geometry, n);
    const int64_t own = mgi_site_index(&job->geometry, site);
    for (int mu = 0; mu < 4; mu++)
        job->links[own].along[mu] = su3_times(su3_times(job->gauge[own], job->links[own].along[mu]),
                                              su3_adjoint(job->gauge[ahead(job, site, mu)]));
}

MGI_INLINE void sum_loops(const job_t *job, int64_t n)
{
    const mgi_site_t site = mgi_site_own(&job->geometry, n);
    const links_t *own = &job->links[mgi_site_index(&job->geometry, site)];
    job->sums[n] = 0;
    for (int mu = 1; mu < 4; mu++) {
        for (int nu = 0; nu < mu; nu++) {
            const su3_t there =
                su3_times(own->along[mu], job->links[ahead(job, site, mu)].along[nu]);
            const su3_t back =
                su3_times(own->along[nu], job->links[ahead(job, site, nu)].along[mu]);
            const su3_t loop = su3_times(there, su3_adjoint(back));
            job->sums[n] += (loop.re[0][0] + loop.re[1][1] + loop.re[2][2]) / 18;
        }
    }
}

static job_t jobs[MAX_PARTS];

/* One update carries both fields. */
static double measure(const place_t *place, mgi_halo_t *halo)
{
    void *fields[2 * MAX_PARTS];
    long double sum = 0;
    for (size_t i = 0; i < (size_t)place->count; i++) {
        fields[2 * i] = jobs[i].links;
        fields[2 * i + 1] = jobs[i].gauge;
    }
    check(mgi_halo_start(halo, MGI_EVERY, fields, NULL));
    check(mgi_halo_finish(halo, MGI_EVERY, MGI_FOREVER));
    for (int i = 0; i < place->count; i++) {
        job_t job = jobs[i];
        EACH_SITE(sum_loops, job);
        sum += add_up(job.sums, job.geometry.own_sites);
    }
    const int64_t *global = jobs->geometry.global;
    return add_over_ranks(place, sum) / (double)(global[0] * global[1] * global[2] * global[3]);
}

static void draw_all(const place_t *place, double spread)
{
    for (int i = 0; i < place->count; i++) {
        job_t job = jobs[i];
        job.spread = spread;
        EACH_SITE(draw, job);
    }
}

int main(int argc, char **argv)
{
    static const mgi_direction_t forwards[] = {
        {{1, 0, 0, 0}}, {{0, 1, 0, 0}}, {{0, 0, 1, 0}}, {{0, 0, 0, 1}}};
    const place_t place = take_place(argc, argv);
    const mgi_lattice_options_t shape = {sizeof(shape), {8, 7, 8, 10}, {1, 1, 1, 1}, {0}, 0, 0};
    const mgi_halo_options_t options = {sizeof(options), 0, forwards, 4};
    mgi_halo_field_t fields[2] = {MGI_HALO_FIELD_INIT, MGI_HALO_FIELD_INIT};
    mgi_lattice_t *lattice;
    mgi_halo_t *halo;
    fields[0].site_bytes = sizeof(links_t);
    fields[1].site_bytes = sizeof(su3_t);
    check(mgi_lattice_create(place.group, &shape, &lattice));
    check(mgi_halo_create(lattice, fields, 2, &options, &halo));
    for (int i = 0; i < place.count; i++) {
        mgi_geometry_t *geometry = &jobs[i].geometry;
        geometry->struct_size = sizeof(*geometry);
        check(mgi_lattice_geometry(lattice, place.first + i, 0, geometry));
        jobs[i].links = (links_t *)make_array(geometry->stored_sites * (int64_t)sizeof(links_t));
        jobs[i].gauge = (su3_t *)make_array(geometry->stored_sites * (int64_t)sizeof(su3_t));
        jobs[i].sums = (double *)make_array(geometry->own_sites * (int64_t)sizeof(double));
    }

    draw_all(&place, 0);
    const double unit = measure(&place, halo);
    draw_all(&place, 0.25);
    const double random = measure(&place, halo);
    for (int i = 0; i < place.count; i++) {
        job_t job = jobs[i];
        EACH_SITE(transform, job);
    }
    const double transformed = measure(&place, halo);
    if (place.first == 0)
        printf("{\"unit\": %.17g, \"random\": %.17g, \"transformed\": %.17g}\n", unit, random,
               transformed);

    for (int i = 0; i < place.count; i++) {
        free_array(jobs[i].links);
        free_array(jobs[i].gauge);
        free_array(jobs[i].sums);
    }
    check(mgi_halo_destroy(halo));
    check(mgi_lattice_destroy(lattice));
    check(mgi_group_destroy(place.group));
    return !(fabs(unit - 1) < 1e-12 && fabs(transformed - random) < 1e-12);
}
