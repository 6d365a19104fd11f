use super::*;

fn static_join(instance_id: &str, member_id: &str) -> JoinGroupRequest {
    join_request(member_id).with_group_instance_id(Some(keep(instance_id)))
}

#[test]
fn only_dynamic_members_from_v4_must_fetch_an_id() {
    let first = |version, request| Story::new(&[]).join_at(version, &request).take().error_code;
    assert_eq!(first(3, join_request("")), 0);
    assert_eq!(first(4, join_request("")), MemberIdRequired.code());
    assert_eq!(first(5, static_join("i", "")), 0);
}

#[test]
fn a_fetched_id_holds_a_rebalance_until_it_lapses() {
    let mut story = Story::new(&[]);
    let [leader, follower] = story.pair();
    let fetched = story.join_at(4, &join_request("")).take();
    let waiting = [story.join(&leader.member_id), story.join(&follower.member_id)];
    story.advance(SESSION_MS - 1);
    assert!(waiting[0].is_parked());
    story.advance(1);
    assert_eq!(waiting.map(|reply| reply.take().generation_id), [3, 3]);
    assert_eq!(story.join(&fetched.member_id).take().error_code, UnknownMemberId.code());
}

#[test]
fn in_v0_the_session_timeout_is_the_rebalance_timeout() {
    let mut story = Story::new(&[]);
    let request = join_request("").with_rebalance_timeout_ms(-1);
    let first = story.join_at(0, &request).take();
    story.sync(&first, &[]).take();
    let second = story.join_at(0, &request);
    story.advance(SESSION_MS - 1);
    assert_eq!(story.heartbeat(&first), Err(RebalanceInProgress));
    assert!(second.is_parked());
    story.advance(1);
    assert_eq!(second.take().members.len(), 1);
}

#[test]
fn the_first_rebalance_waits_while_members_keep_coming() {
    let mut story = Story::new(&[("group.initial.rebalance.delay.ms", "3000")]);
    let first = story.join("");
    story.advance(2000);
    let second = story.join("");
    story.advance(3999);
    assert!(first.is_parked());
    story.advance(1);
    assert_eq!(first.take().members.len(), 2);
    assert_eq!(second.take().generation_id, 1);
}

#[test]
fn members_get_their_own_assignment_or_an_empty_one() {
    let mut story = Story::new(&[]);
    let first = story.join("").take();
    let (second, third) = (story.join(""), story.join(""));
    let leader = story.join(&first.member_id).take();
    let (second, third) = (second.take(), third.take());
    assert_eq!((leader.members.len(), second.members.len()), (3, 0));

    let early = story.sync(&second, &[]);
    assert!(early.is_parked());
    let parts = [(&*leader.member_id, Bytes::from("one")), (&*second.member_id, "two".into())];
    assert_eq!(story.sync(&leader, &parts).take().assignment, "one");
    assert_eq!(early.take().assignment, "two");
    let omitted = story.sync(&third, &[]).take();
    assert_eq!((omitted.error_code, omitted.assignment), (0, Bytes::new()));
}

#[test]
fn the_protocol_is_elected_among_those_that_all_offer() {
    let mut story = Story::new(&[]);
    let offering = |id: &str, names| join_request(id).with_protocols(protocols(names));
    let first = story.join_at(3, &offering("", &["a", "b", "c"])).take();
    let _others = [
        story.join_at(3, &offering("", &["c", "b"])),
        story.join_at(3, &offering("", &["a", "c", "b"])),
    ];
    let stranger = story.join_at(3, &offering("", &["a"])).take();
    assert_eq!(stranger.error_code, InconsistentGroupProtocol.code());
    let leader = story.join_at(3, &offering(&first.member_id, &["a", "b", "c"])).take();
    assert_eq!(leader.protocol_name, Some("c".into()));
}

#[test]
fn a_silent_member_is_removed_and_a_parked_one_is_not() {
    let mut story = Story::new(&[]);
    let [leader, follower] = story.pair();
    let parked = story.join(&leader.member_id);
    story.advance(30_000);
    assert_eq!(story.heartbeat(&follower), Err(RebalanceInProgress));
    story.advance(REBALANCE_MS - 30_001);
    assert!(parked.is_parked());
    story.advance(1);
    let alone = parked.take();
    assert_eq!((alone.error_code, alone.members.len()), (0, 1));
    assert_eq!(story.heartbeat(&follower), Err(UnknownMemberId));

    story.sync(&alone, &[]).take();
    story.advance(SESSION_MS);
    assert_eq!(story.state(), "classic Empty");
}

#[test]
fn a_new_member_stuck_in_a_long_rebalance_expires() {
    let mut story = Story::new(&[]);
    let slow = story.join_at(3, &join_request("").with_rebalance_timeout_ms(3_600_000)).take();
    let newcomer = story.join("");
    for _ in 0..10 {
        assert!(newcomer.is_parked());
        assert_eq!(story.heartbeat(&slow), Err(RebalanceInProgress));
        story.advance(30_000);
    }
    assert_eq!(newcomer.take().error_code, UnknownMemberId.code());
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let mut story = Story::new(&[]);
    let first = story.join("").take();
    let follower = story.join("");
    let (leader, follower) = (story.join(&first.member_id).take(), follower.take());
    let parked = story.sync(&follower, &[]);
    story.advance(30_000);
    assert_eq!(story.heartbeat(&leader), Ok(()));
    story.advance(30_000);
    assert_eq!(parked.take().error_code, RebalanceInProgress.code());
    assert_eq!(story.join(&follower.member_id).take().leader, follower.member_id);
}

#[test]
fn a_follower_that_joins_again_unchanged_causes_no_rebalance() {
    let mut story = Story::new(&[]);
    let [leader, follower] = story.pair();
    assert_eq!(story.join(&follower.member_id).take(), follower);
    assert_eq!(story.heartbeat(&leader), Ok(()));
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_the_old_id() {
    let mut story = Story::new(&[]);
    let old = story.join_at(5, &static_join("i", "")).take();
    story.sync(&old, &[(&old.member_id, "mine".into())]).take();

    let new = story.join_at(5, &static_join("i", "")).take();
    assert_ne!(new.member_id, old.member_id);
    assert_eq!((new.generation_id, &new.leader), (old.generation_id, &old.member_id));
    story.reload();
    assert_eq!(story.sync(&new, &[]).take().assignment, "mine");
    let fenced = story.join_at(5, &static_join("i", &old.member_id)).take();
    assert_eq!(fenced.error_code, FencedInstanceId.code());

    let newer = story.join_at(9, &static_join("i", "")).take();
    assert!(newer.skip_assignment && newer.leader == newer.member_id);
    assert_eq!(story.leave("", Some("i")), Ok(()));
    assert_eq!(story.state(), "classic Empty");
}

#[test]
fn a_static_member_that_restarts_before_the_assignment_causes_a_rebalance() {
    let mut story = Story::new(&[]);
    let old = story.join_at(5, &static_join("i", "")).take();
    let new = story.join_at(5, &static_join("i", "")).take();
    assert_eq!(new.generation_id, old.generation_id + 1);
}

#[test]
fn a_full_group_refuses_newcomers() {
    let mut story = Story::new(&[("group.max.size", "2")]);
    let [leader, _] = story.pair();
    assert_eq!(story.join("").take().error_code, GroupMaxSizeReached.code());
    assert_eq!(story.heartbeat(&leader), Ok(()));
}

#[test]
fn a_failover_keeps_the_generation_and_restarts_sessions() {
    let mut story = Story::new(&[]);
    let [leader, follower] = story.pair();
    story.advance(SESSION_MS - 1);
    story.reload();
    story.advance(SESSION_MS - 1);
    assert_eq!(story.heartbeat(&leader), Ok(()));
    story.advance(1);
    assert_eq!(story.heartbeat(&follower), Err(UnknownMemberId));
    assert_eq!(story.heartbeat(&leader), Err(RebalanceInProgress));
}

#[test]
fn commits_follow_the_phases_of_a_rebalance() {
    let mut story = Story::new(&[]);
    let [leader, follower] = story.pair();
    let commit = |story: &mut Story, generation| {
        story.commit_as(&committer(&leader.member_id, generation), "t", 0, 1)
    };
    assert_eq!(story.commit(1), Err(UnknownMemberId));
    assert_eq!(commit(&mut story, 1), Err(IllegalGeneration));
    story.leave(&follower.member_id, None).unwrap();
    assert_eq!(commit(&mut story, 2), Ok(()));
    story.join(&leader.member_id).take();
    assert_eq!(commit(&mut story, 3), Err(RebalanceInProgress));
    story.leave(&leader.member_id, None).unwrap();
    assert_eq!(story.commit(1), Ok(()));
}
