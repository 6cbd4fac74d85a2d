//! Answers of Azure, Entra and the API server that are endless, absurd or indiscreet.

use serde_json::{Value, json};

use crate::rig::{self, Kubernetes, Output, Sim, assert_contains};

const HUGE: usize = 512 << 20;

async fn always_answer(sim: &Sim, operation: &str, status: u16, body: &Value, padding: usize) {
    sim.clear_faults().await;
    let body = body.as_str().map_or_else(|| body.to_string(), String::from);
    let fault = json!({
        "operation": operation, "times": 0,
        "do": "answer", "status": status, "body": body, "padding": padding,
    });
    sim.fault(fault).await;
}

/// At Azure's own pace, so that no time limit comes before the limit on size.
async fn run(sim: &Sim, args: &[&str]) -> Output {
    sim.command(args).capped().env("TIME_SCALE", 1).output().await
}

#[track_caller]
fn assert_says(output: &Output, words: &str) {
    assert_contains(&format!("{}{}", output.stdout, output.stderr), words);
    assert!(!output.stderr.contains("panicked"), "{output:#?}");
}

#[test]
fn a_list_that_is_huge_or_endless_is_refused() {
    rig::run(async |sim| {
        let next =
            "https://127.0.0.1/subscriptions/S/providers/Microsoft.Compute/skus?api-version=1";
        let next = next.replace("/S/", &format!("/{}/", sim.setting("AZURE_SUBSCRIPTION_ID")));
        for (page, padding, words) in [
            (json!({"value": []}), HUGE, "over 32 MiB"),
            (json!({"value": [{}], "nextLink": next}), 0, "nextLink repeats"),
            (json!({"value": vec![json!({}); 100_001]}), 0, "over 100000 items"),
        ] {
            always_answer(&sim, "skus", 200, &page, padding).await;
            assert_says(&run(&sim, &["check"]).await, words);
        }
    });
}

#[test]
fn a_refusal_is_shown_in_part_and_never_with_the_request() {
    rig::run(async |sim| {
        always_answer(&sim, "vm.list", 403, &json!("<html>"), HUGE).await;
        assert_says(&run(&sim, &["vm", "list"]).await, "HTTP 403");

        let user_data = "c2VjcmV0".repeat(500);
        let message = format!("bad userData {user_data} {}", "and so on ".repeat(10_000));
        let refusal = json!({"error": {"code": "BadRequest", "message": message}});
        always_answer(&sim, "vm.list", 400, &refusal, 0).await;
        let output = run(&sim, &["vm", "list"]).await;
        assert_says(&output, "bad userData … and so on");
        assert!(output.stderr.len() < 5000);
    });
}

#[test]
fn of_a_serial_log_only_the_end_is_kept() {
    rig::run(async |sim| {
        sim.set_image(json!({"command": "seq 20000; sleep 1000"})).await;
        let serve =
            sim.serve().capped().envs(&[("PROXY_TIMEOUT", "5s"), ("KEEP_FAILED_VMS", "1h")]);
        let daemon = serve.start().await;
        let pod = sim.pod("web").await;
        pod.try_run().await.err().unwrap();
        let vm = pod.vm().await.name;
        daemon.wait_for_log(&format!("serial log of {vm}: 20000")).await;
        assert_eq!(sim.requests("serial_log").await.last().unwrap().status, Some(206));

        // This server knows no ranges.
        always_answer(&sim, "serial_log", 200, &json!("the last line"), HUGE).await;
        let output = run(&sim, &["vm", "console", &vm]).await;
        assert_contains(&output.stderr, "Only the last 4 MiB");
        assert!(output.stdout.ends_with("the last line") && output.stdout.len() == 4 << 20);
    });
}

#[test]
fn entras_answer_never_shows_the_secret() {
    const SECRET: &str = "hunter2~Q8+hunter2/hunter2";
    rig::run(async |sim| {
        let encoded = "hunter2%7EQ8%2Bhunter2%2Fhunter2";
        for (status, answer) in [
            (401, json!({"error_description": format!("AADSTS7000215: '{SECRET}' is wrong")})),
            (401, json!({"error_description": format!("AADSTS1: {}…\r\nTrace", &SECRET[..12])})),
            (
                400,
                json!({"error_description": format!("bad form client_secret={encoded}&scope=x")}),
            ),
            (200, json!({"expires_in": SECRET})),
        ] {
            always_answer(&sim, "token", status, &answer, 0).await;
            let command = sim.command(&["vm", "list"]).capped().env("RUST_LOG", "trace");
            let output = command.env("AZURE_CLIENT_SECRET", SECRET).output().await;
            assert_says(&output, "<secret>");
            assert!(!output.stderr.contains("hunter2"), "{output:#?}");
        }
    });
}

#[test]
fn a_token_that_is_huge_or_lives_for_ever_is_an_error() {
    rig::run(async |sim| {
        for (seconds, padding, words) in [
            (10_i64.pow(12), 0, "is not a lifetime"),
            (i64::MIN, 0, "is not a lifetime"),
            (3599, HUGE, "the answer is over"),
        ] {
            let token = json!({"access_token": "t", "expires_in": seconds});
            always_answer(&sim, "token", 200, &token, padding).await;
            let output = run(&sim, &["vm", "list"]).await;
            assert_eq!(output.code, 1);
            assert_says(&output, words);
        }
        for token in [
            r#"["Bearer", 1000000000000, 1, "t"]"#,
            r#"{"token_type": "Bearer", "access_token": "t", "expires_in": 1000000000000, "x": 1e999}"#,
        ] {
            always_answer(&sim, "token", 200, &token.into(), 0).await;
            assert_says(&run(&sim, &["vm", "list"]).await, "is not a JSON object");
        }
    });
}

#[test]
fn the_api_servers_answers_are_bounded_too() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let tags = json!({
            "peerpod-cluster-uid": rig::CLUSTER_UID, "peerpod-node": "gone",
            "peerpod-sandbox": "s", "peerpod-namespace": "default", "peerpod-pod": "web",
        });
        sim.post("/vms", json!({"name": "suspect", "tags": tags})).await;
        let sweep = sim.command(&["vm", "sweep"]).capped().env("KUBECONFIG", &cluster.kubeconfig);
        for (page, words) in [
            (json!({"metadata": {"continue": "again"}, "items": []}), "over 400 pages"),
            (json!("x".repeat(33 << 20)), "length limit exceeded"),
        ] {
            cluster.answer("/api/v1/nodes", 200, page);
            assert_says(&sweep.output().await, words);
        }
    });
}
