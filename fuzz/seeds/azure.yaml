location: &a East US 2
vnetName: *a
other:
  - {a: 1}
