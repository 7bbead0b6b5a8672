//! GPU memory that the CPU can write. CUDA cannot map any, so it comes from Vulkan, loaded at run time.

use std::collections::BTreeMap;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Mutex;

use ash::khr::external_memory_fd;
use ash::vk;

use crate::os::lock;

const HANDLE: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;

/// Vulkan's view of one GPU. Starting it takes a third of a second, so it lasts as long as the process.
pub struct Vulkan {
    device: ash::Device,
    exporter: external_memory_fd::Device,
    memory_type: u32,
    _library: ash::Entry,
}

fn failed(step: &str) -> impl Fn(vk::Result) -> String {
    move |code| format!("Vulkan cannot {step} ({code:?})")
}

impl Vulkan {
    /// That of the GPU with this UUID, or why there is none.
    pub fn of(uuid: [u8; 16]) -> Result<&'static Self, String> {
        static STARTED: Mutex<BTreeMap<[u8; 16], Result<&Vulkan, String>>> =
            Mutex::new(BTreeMap::new());
        let start = || Self::start(uuid).map(|vulkan| &*Box::leak(Box::new(vulkan)));
        lock(&STARTED).entry(uuid).or_insert_with(start).clone()
    }

    fn start(uuid: [u8; 16]) -> Result<Self, String> {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
        let request = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: the library is Vulkan's loader, and the instance is destroyed only if nothing came of it.
        unsafe {
            let library =
                ash::Entry::load().map_err(|error| format!("Vulkan is not installed ({error})"))?;
            let instance =
                library.create_instance(&request, None).map_err(failed("start its driver"))?;
            Self::open(library.clone(), &instance, uuid)
                .inspect_err(|_| instance.destroy_instance(None))
        }
    }

    fn open(library: ash::Entry, instance: &ash::Instance, uuid: [u8; 16]) -> Result<Self, String> {
        use vk::MemoryPropertyFlags as Is;
        let wanted = Is::DEVICE_LOCAL | Is::HOST_VISIBLE | Is::HOST_COHERENT;
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[0.0])];
        let extensions = [external_memory_fd::NAME.as_ptr()];
        let request = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions);
        // SAFETY: each handle comes from the instance, and each request outlives its call.
        unsafe {
            let has_uuid = |gpu: &vk::PhysicalDevice| {
                let mut id = vk::PhysicalDeviceIDProperties::default();
                let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut id);
                instance.get_physical_device_properties2(*gpu, &mut properties);
                id.device_uuid == uuid
            };
            let gpus = instance.enumerate_physical_devices().map_err(failed("list the GPUs"))?;
            let gpu = gpus.into_iter().find(has_uuid).ok_or("Vulkan has no driver for this GPU")?;
            let memory = instance.get_physical_device_memory_properties(gpu);
            let memory_type = (memory.memory_types_as_slice().iter())
                .position(|kind| kind.property_flags.contains(wanted))
                .ok_or("the CPU can reach none of this GPU's memory")?
                as u32;
            let device =
                instance.create_device(gpu, &request, None).map_err(failed("open the GPU"))?;
            let exporter = external_memory_fd::Device::new(instance, &device);
            Ok(Self { device, exporter, memory_type, _library: library })
        }
    }

    /// Mapped memory with any contents, and a descriptor through which CUDA can import it.
    pub fn allocate(&'static self, bytes: usize) -> Result<(VulkanMemory, OwnedFd), String> {
        let mut exported = vk::ExportMemoryAllocateInfo::default().handle_types(HANDLE);
        let request = vk::MemoryAllocateInfo::default()
            .allocation_size(bytes as u64)
            .memory_type_index(self.memory_type)
            .push_next(&mut exported);
        // SAFETY: the memory is new, of a type that the host can map, and the descriptor is ours alone.
        unsafe {
            let handle = self
                .device
                .allocate_memory(&request, None)
                .map_err(failed("allocate GPU memory"))?;
            let mut memory = VulkanMemory { vulkan: self, handle, host: ptr::null_mut() };
            let mapped = self.device.map_memory(handle, 0, vk::WHOLE_SIZE, Default::default());
            memory.host = mapped.map_err(failed("map GPU memory"))?.cast();
            let export = vk::MemoryGetFdInfoKHR::default().memory(handle).handle_type(HANDLE);
            let descriptor =
                self.exporter.get_memory_fd(&export).map_err(failed("export GPU memory"))?;
            Ok((memory, OwnedFd::from_raw_fd(descriptor)))
        }
    }
}

/// It stays mapped until it is dropped, even if CUDA resets the device.
pub struct VulkanMemory {
    vulkan: &'static Vulkan,
    handle: vk::DeviceMemory,
    pub host: *mut u8,
}

impl Drop for VulkanMemory {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and this unmaps it too.
        unsafe { self.vulkan.device.free_memory(self.handle, None) };
    }
}
