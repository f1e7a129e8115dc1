"""How far a policy is from optimal, with no solution at hand.

A policy that no change of one action can improve is optimal. So the audit tries other first actions
at states that the policy visits, and follows the policy afterwards under shared shocks. The way to
the best is one step of policy iteration, whose length estimates the distance to the optimum.
"""
