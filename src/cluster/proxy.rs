//! Reaches the API server through the proxy that kubectl would use.
//!
//! The library's own support fails on a `NO_PROXY` with an empty item, matches no subdomains, and
//! lets that variable overrule a kubeconfig's `proxy-url`. kubectl does none of those.

use std::env;
use std::net::IpAddr;

use http::Uri;
use http_body_util::Limited;
use hyper::rt::{Read, Write};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::Kubeconfig;
use tower::{BoxError, Service, ServiceBuilder};

use super::Error;
use super::api::MAX_ANSWER;

/// The proxy for `config`, which was loaded for `context`.
pub fn find(config: &kube::Config, context: Option<&str>) -> Result<Option<Intercept>, Error> {
    // A pod's own credentials have none: there, HTTPS_PROXY is the way to Azure.
    if config.proxy_url.is_none() {
        return Ok(None);
    }
    let file = Kubeconfig::read().map_err(Error::config)?;
    let variable = |name: &str| {
        let mut values = [name, &name.to_lowercase()].map(env::var).into_iter().flatten();
        values.find(|value| !value.is_empty()).unwrap_or_default()
    };
    let (proxy, exempt) = (variable("HTTPS_PROXY"), variable("NO_PROXY"));
    choose(&config.cluster_url, proxy_url(&file, context), &proxy, &exempt)
}

fn proxy_url<'a>(file: &'a Kubeconfig, context: Option<&str>) -> Option<&'a str> {
    let name = context.or(file.current_context.as_deref())?;
    let context = file.contexts.iter().find(|it| it.name == name)?.context.as_ref()?;
    let cluster = file.clusters.iter().find(|it| it.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.as_deref().filter(|url| !url.is_empty())
}

fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    https_proxy: &str,
    no_proxy: &str,
) -> Result<Option<Intercept>, Error> {
    if let Some(url) = proxy_url {
        // The URL may hold a password.
        let unusable = || Error::Config("its proxy-url is no http, https or socks5 URL".into());
        return Matcher::builder()
            .all(url)
            .build()
            .intercept(server)
            .map(Some)
            .ok_or_else(unusable);
    }
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let matcher = Matcher::builder().https(https_proxy).no(no_proxy.replace("*.", "."));
    Ok(matcher.build().intercept(server).filter(|_| !is_local))
}

pub fn client(config: &kube::Config, proxy: &Intercept) -> kube::Result<kube::Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let address = proxy.uri().clone();
    if address.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let socks = SocksV5::new(address, tcp);
        return match proxy.raw_auth() {
            Some((user, password)) => over(config, socks.with_auth(user.into(), password.into())),
            None => over(config, socks),
        };
    }
    let tunnel = Tunnel::new(address, config.rustls_https_connector_with_connector(tcp)?);
    match proxy.basic_auth() {
        Some(login) => over(config, tunnel.with_auth(login.clone())),
        None => over(config, tunnel),
    }
}

fn over<C>(config: &kube::Config, connector: C) -> kube::Result<kube::Client>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let connector = config.rustls_https_connector_with_connector(connector)?;
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let service = ServiceBuilder::new()
        .map_response(|answer: http::Response<_>| answer.map(|body| Limited::new(body, MAX_ANSWER)))
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http.build::<_, kube::client::Body>(connector));
    Ok(kube::Client::new(service, &config.default_namespace))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_the_one_that_kubectl_takes() {
        const AKS: &str = "https://a.hcp.eastus.azmk8s.io";
        for (server, proxy_url, no_proxy, expected) in [
            (AKS, None, "", Some("shell")),
            (AKS, None, ",localhost,", Some("shell")),
            (AKS, None, "localhost, azmk8s.io,", None),
            (AKS, None, "*.azmk8s.io", None),
            ("https://10.1.2.3", None, "10.0.0.0/8", None),
            ("https://10.1.2.3", Some("socks5://file:1080"), "10.0.0.0/8", Some("file")),
            ("https://127.0.0.1:6443", None, "", None),
            ("https://[::1]:6443", None, "", None),
            ("https://localhost:6443", Some("http://ann:secret@file"), "*", Some("file")),
        ] {
            let proxy =
                choose(&server.parse().unwrap(), proxy_url, "shell:3128", no_proxy).unwrap();
            let host = proxy.as_ref().and_then(|it| it.uri().host());
            assert_eq!(host, expected, "{server} {proxy_url:?} {no_proxy}");
        }
        assert!(choose(&AKS.parse().unwrap(), Some("ftp://file"), "", "").is_err());
    }
}
