/* What is known of devices by their identifiers, and what is assumed where a source is silent. */
#ifndef MGI_TOPO_HARDWARE_H
#define MGI_TOPO_HARDWARE_H

#include <stdbool.h>
#include <stdint.h>

#define MGI_NVIDIA 0x10de

#define MGI_ASSUMED_NVLINK_RATE 25.0
#define MGI_ASSUMED_ETHERNET_RATE 1.25

/* No GPU has more. One that seems to reaches its peers through an NVSwitch. */
#define MGI_MAX_NVLINKS 18

/* Zero where the source does not say. */
typedef struct mgi_pci_id {
    uint32_t class_id; /* Class and subclass: 0x0302. */
    uint32_t vendor;
    uint32_t device;
} mgi_pci_id_t;

bool mgi_pci_is_gpu(mgi_pci_id_t id);
bool mgi_pci_is_nvswitch(mgi_pci_id_t id);
bool mgi_pci_is_nic(mgi_pci_id_t id);

/* The maker of an accelerator that is not NVIDIA's; NULL for any other device. */
const char *mgi_pci_foreign_maker(mgi_pci_id_t id);

/* InfiniBand, Omni-Path, EFA or Slingshot: cards that always do RDMA. */
bool mgi_pci_is_rdma(mgi_pci_id_t id);

/* Packs domain, bus, device and function; UINT64_MAX if `text` is no PCI address. */
uint64_t mgi_pci_address(const char *text);

double mgi_pcie_rate(double gigatransfers, unsigned lanes);
double mgi_pcie_rate_of_generation(unsigned generation, unsigned lanes);

/* Of one link. `sm` is 90 for compute capability 9.0. Both give 0 for 0. */
double mgi_nvlink_rate_of_sm(unsigned sm);
double mgi_nvlink_rate_of_device(uint32_t pci_device);

/* 16 lanes of the generation that came with GPUs that have this many NVLinks. */
double mgi_assumed_pcie_rate(uint32_t nvlinks);

/* The fastest usual port that a PCIe link of that rate can feed. */
double mgi_assumed_rdma_rate(double pcie_gb_per_s);

#endif
