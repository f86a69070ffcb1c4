/* Device properties by identifier, and the defaults for what a source does not say. */
#ifndef MGI_TOPO_HARDWARE_H
#define MGI_TOPO_HARDWARE_H

#include <stdbool.h>
#include <stdint.h>

#define MGI_NVIDIA 0x10de

#define MGI_ASSUMED_NVLINK_RATE 25.0
#define MGI_ASSUMED_ETHERNET_RATE 1.25

/* A GPU that appears to have more reaches its peers through an NVSwitch. */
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

/* Returns the vendor of a non-NVIDIA accelerator, or NULL for any other device. */
const char *mgi_pci_foreign_maker(mgi_pci_id_t id);

/* InfiniBand, Omni-Path, EFA or Slingshot: cards that always do RDMA. */
bool mgi_pci_is_rdma(mgi_pci_id_t id);

/* Packs domain, bus, device and function. Returns UINT64_MAX if `text` is not a PCI address. */
uint64_t mgi_pci_address(const char *text);

double mgi_pcie_rate(double gigatransfers, unsigned lanes);
double mgi_pcie_rate_of_generation(unsigned generation, unsigned lanes);

/* The rate of one link. `sm` is 90 for compute capability 9.0. Both return 0 for 0. */
double mgi_nvlink_rate_of_sm(unsigned sm);
double mgi_nvlink_rate_of_device(uint32_t pci_device);

/* The x16 rate of the PCIe generation that is usual for a GPU with this many NVLinks. */
double mgi_assumed_pcie_rate(uint32_t nvlinks);

/* The fastest common port rate that a PCIe link of this rate can feed. */
double mgi_assumed_rdma_rate(double pcie_gb_per_s);

#endif
