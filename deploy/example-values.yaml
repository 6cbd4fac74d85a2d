# The least that the chart needs. manifests.yaml is rendered from it.
image:
  repository: REGISTRY/peerpod-azure
settings:
  AZURE_SUBSCRIPTION_ID: SUBSCRIPTION_ID
  AZURE_REGION: eastus
  AZURE_RESOURCE_GROUP: VM_RESOURCE_GROUP
  AZURE_IMAGE_ID: /CommunityGalleries/GALLERY/Images/IMAGE/Versions/VERSION
  SUBNET_ID: /subscriptions/SUBSCRIPTION_ID/resourceGroups/NETWORK_RESOURCE_GROUP/providers/Microsoft.Network/virtualNetworks/NETWORK/subnets/peerpods
credentials:
  clientId: CLIENT_ID
