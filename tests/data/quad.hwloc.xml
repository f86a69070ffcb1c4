<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3" allowed_cpuset="0x3" allowed_nodeset="0x3" gp_index="1">
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="100">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="101"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="102"/>
      <object type="Bridge" gp_index="103" bridge_type="0-1" depth="0" bridge_pci="0000:[10-14]">
        <object type="Bridge" gp_index="104" bridge_type="1-1" depth="1" bridge_pci="0000:[11-14]" pci_busid="0000:10:00.0" pci_type="0604 [1000:c010] [0000:0000] b0" pci_link_speed="31.507692">
          <object type="PCIDev" gp_index="10" pci_busid="0000:12:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1" pci_link_speed="31.507692"/>
          <object type="PCIDev" gp_index="11" pci_busid="0000:13:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1" pci_link_speed="31.507692"/>
          <object type="PCIDev" gp_index="105" pci_busid="0000:14:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00" pci_link_speed="31.507692">
            <object type="OSDev" gp_index="106" name="mlx5_0" osdev_type="3"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2" gp_index="200">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2" gp_index="201"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2" gp_index="202"/>
      <object type="Bridge" gp_index="203" bridge_type="0-1" depth="0" bridge_pci="0000:[80-84]">
        <object type="Bridge" gp_index="204" bridge_type="1-1" depth="1" bridge_pci="0000:[81-84]" pci_busid="0000:80:00.0" pci_type="0604 [1000:c010] [0000:0000] b0" pci_link_speed="31.507692">
          <object type="PCIDev" gp_index="12" pci_busid="0000:82:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1" pci_link_speed="31.507692"/>
          <object type="PCIDev" gp_index="13" pci_busid="0000:83:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1" pci_link_speed="31.507692"/>
          <object type="PCIDev" gp_index="205" pci_busid="0000:84:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00" pci_link_speed="31.507692">
            <object type="OSDev" gp_index="206" name="mlx5_1" osdev_type="3"/>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="2" kind="5" name="NUMALatency" indexing="os">
    <indexes length="4">0 1 </indexes>
    <u64values length="12">10 32 32 10 </u64values>
  </distances2>
  <distances2 type="PCIDev" nbobjs="4" kind="9" name="NVLinkBandwidth" indexing="gp">
    <indexes length="12">10 11 12 13 </indexes>
    <u64values length="23">0 100000 100000 100000 </u64values>
    <u64values length="23">100000 0 100000 100000 </u64values>
    <u64values length="23">100000 100000 0 100000 </u64values>
    <u64values length="23">100000 100000 100000 0 </u64values>
  </distances2>
</topology>
