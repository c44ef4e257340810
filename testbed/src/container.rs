use testcontainers::{
    ContainerAsync, GenericImage, ImageExt,
    core::{IntoContainerPort, WaitFor},
    runners::AsyncRunner,
};

use crate::Port;

/// A Redis in Docker, from the image `name:tag` in `COCACHE_REDIS_IMAGE`, or else `redis:7-alpine`.
#[derive(Debug)]
pub struct RedisContainer {
    _container: ContainerAsync<GenericImage>,
    port: Port,
}

impl RedisContainer {
    /// Starts one. The image is pulled only if Docker does not have it.
    pub async fn start() -> Self {
        let image =
            std::env::var("COCACHE_REDIS_IMAGE").unwrap_or_else(|_| "redis:7-alpine".to_owned());
        let (name, tag) = image
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((&image, "latest"));
        let port = Port::reserve();
        let container = GenericImage::new(name, tag)
            .with_wait_for(WaitFor::message_on_stdout("Ready to accept connections"))
            .with_cmd(["redis-server", "--protected-mode", "no", "--save", ""])
            .with_mapped_port(port.number(), 6379.tcp())
            .with_host_config_modifier(|config| {
                // Docker would otherwise publish the port on every interface.
                for binding in config
                    .port_bindings
                    .iter_mut()
                    .flat_map(|ports| ports.values_mut())
                    .flatten()
                    .flatten()
                {
                    binding.host_ip = Some("127.0.0.1".to_owned());
                }
            })
            .start()
            .await
            .unwrap_or_else(|error| {
                panic!("cannot start {image}: {error}. Start Docker, or set COCACHE_REDIS_IMAGE.")
            });
        Self { _container: container, port }
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number())
    }
}
