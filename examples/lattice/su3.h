/* 3 by 3 complex matrices. */
#ifndef MGI_EXAMPLES_SU3_H
#define MGI_EXAMPLES_SU3_H

#include <mgi/hash.h>

#include <math.h>

typedef struct su3 {
    double re[3][3], im[3][3];
} su3_t;

MGI_INLINE su3_t su3_one(void)
{
    su3_t one;
    for (int i = 0; i < 9; i++) {
        one.re[i / 3][i % 3] = i / 3 == i % 3;
        one.im[i / 3][i % 3] = 0;
    }
    return one;
}

MGI_INLINE su3_t su3_adjoint(su3_t a)
{
    su3_t adjoint;
    for (int i = 0; i < 9; i++) {
        adjoint.re[i / 3][i % 3] = a.re[i % 3][i / 3];
        adjoint.im[i / 3][i % 3] = -a.im[i % 3][i / 3];
    }
    return adjoint;
}

MGI_INLINE su3_t su3_times(su3_t a, su3_t b)
{
    su3_t product;
    for (int i = 0; i < 9; i++) {
        const int row = i / 3, column = i % 3;
        double re = 0, im = 0;
        for (int k = 0; k < 3; k++) {
            re += a.re[row][k] * b.re[k][column] - a.im[row][k] * b.im[k][column];
            im += a.re[row][k] * b.im[k][column] + a.im[row][k] * b.re[k][column];
        }
        product.re[row][column] = re;
        product.im[row][column] = im;
    }
    return product;
}

/* The product of a random rotation in each SU(2) subgroup. A small `spread` keeps it near 1. */
MGI_INLINE su3_t su3_random(uint64_t seed, double spread)
{
    su3_t product = su3_one();
    for (int p = 0; p < 3; p++) {
        const int q = (p + 1) % 3;
        double a[4], norm = 0;
        for (int i = 0; i < 4; i++) {
            const double uniform =
                (double)(mgi_hash_more(seed, 4 * (uint64_t)p + (uint64_t)i) >> 11) /
                    4503599627370496.0 -
                1;
            a[i] = (i == 0) + spread * uniform;
            norm += a[i] * a[i];
        }
        norm = sqrt(norm);
        su3_t rotation = su3_one();
        rotation.re[p][p] = rotation.re[q][q] = a[0] / norm;
        rotation.im[q][q] = -(rotation.im[p][p] = a[3] / norm);
        rotation.re[q][p] = -(rotation.re[p][q] = a[2] / norm);
        rotation.im[p][q] = rotation.im[q][p] = a[1] / norm;
        product = su3_times(product, rotation);
    }
    return product;
}

#endif
